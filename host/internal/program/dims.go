package program

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/diag"
	"github.com/opdock/opdock/sdk/sym"
)

// Signature is a program's inputs as a reader finds them, over symbols with any names.
type Signature struct {
	// Inputs have their default names and their recorded facts. The fact of a number holds it as its element.
	Inputs []*Value
	// Examples gives the size at which each symbol was recorded.
	Examples map[string]int64
	Guards   []*Formula
}

// Dims tells what became of the symbols of a Signature.
type Dims struct {
	inputs   []*Value
	symbols  []string            // of the Signature, in the order of the inputs
	current  map[string]sym.Expr // for each of those
	examples map[string]int64    // for the symbols in current
	numbers  map[string]bool     // those of the Signature that are number inputs
	guards   []*Formula          // over the symbols of the Signature
	derived  []derivedDim
}

// derivedDim is an axis such as 2*s+1 whose s is no axis. It has a symbol of its own, from which s is computed.
type derivedDim struct{ recorded, symbol sym.Expr }

// New starts a program with these inputs, whose names and facts it rewrites: it applies the guards, names the
// dims and does what naming asks. The reader then adds nodes, with facts through Dims.Of, and calls SetOutputs.
func New(s Signature, naming Naming) (*Program, *Dims, error) {
	if err := naming.nameInputs(s.Inputs); err != nil {
		return nil, nil, err
	}
	d := newDims(s)
	if broken := d.settle(true); broken != nil {
		return nil, nil, diag.Errorf("the program's guards contradict each other").Tryf("export and save it again")
	}
	if err := d.name(); err != nil {
		return nil, nil, err
	}
	if err := d.rename(d.byAxis(naming.Axes)); err != nil {
		return nil, nil, err
	}
	if err := d.rename(naming.Dims); err != nil {
		return nil, nil, err
	}
	if err := d.fix(naming.Fixed); err != nil {
		return nil, nil, err
	}
	p := &Program{Graph: &Graph{Inputs: s.Inputs}, Guards: d.conditions(), Examples: map[string]int64{}}
	for _, symbol := range d.open() {
		if size, ok := d.examples[symbol.Name]; ok {
			p.Examples[symbol.Name] = size
		}
	}
	if len(naming.Fixed) > 0 && !d.recordHolds(s) {
		p.Examples = nil
	}
	for _, in := range s.Inputs {
		in.Recorded = in.Recorded.Map(d.axis)
	}
	return p, d, nil
}

func newDims(s Signature) *Dims {
	d := &Dims{inputs: s.Inputs, current: map[string]sym.Expr{}, examples: map[string]int64{}, numbers: map[string]bool{}}
	maps.Copy(d.examples, s.Examples)
	for _, in := range s.Inputs {
		for _, e := range axes(in) {
			for _, symbol := range e.Symbols() {
				if _, seen := d.current[symbol.Name]; seen {
					continue
				}
				if !in.Number || symbol.Min > 0 {
					symbol.Min = leastSize(symbol.Min)
				}
				d.symbols = append(d.symbols, symbol.Name)
				d.current[symbol.Name], d.numbers[symbol.Name] = symbol.Expr(), in.Number
			}
		}
	}
	for _, guard := range s.Guards {
		d.addGuard(guard)
	}
	return d
}

// leastSize reads a recorded minimum. PyTorch assumes 2 for every dynamic dim, so that says nothing.
func leastSize(recorded int64) int64 {
	if recorded <= 2 {
		return 0
	}
	return recorded
}

// axes gives the dims of a tensor, or the value of a number.
func axes(in *Value) []sym.Expr {
	if in.Number {
		return in.Recorded.Ints
	}
	return in.Recorded.Dims
}

// Of gives a symbol of the Signature in terms of the final dims. It suits sym.Expr.Subst and Formula.Int.
func (d *Dims) Of(s sym.Symbol) (sym.Expr, bool) {
	e, ok := d.current[s.Name]
	return e, ok
}

// axis gives a dim of an input in terms of the current symbols.
func (d *Dims) axis(recorded sym.Expr) sym.Expr {
	e := recorded.Subst(d.Of)
	for _, dim := range d.derived {
		if dim.recorded.Equal(e) {
			return dim.symbol
		}
	}
	return e
}

// replace substitutes for current symbols, by name and all at once.
func (d *Dims) replace(with map[string]sym.Expr) {
	lookup := func(s sym.Symbol) (sym.Expr, bool) {
		e, ok := with[s.Name]
		return e, ok
	}
	for name, e := range d.current {
		d.current[name] = e.Subst(lookup)
	}
	for i, dim := range d.derived {
		d.derived[i] = derivedDim{dim.recorded.Subst(lookup), dim.symbol.Subst(lookup)}
	}
}

// open lists the current symbols, in the order of the inputs.
func (d *Dims) open() []sym.Symbol {
	var symbols []sym.Symbol
	seen := map[string]bool{}
	for _, name := range d.symbols {
		for _, s := range d.current[name].Symbols() {
			if !seen[s.Name] {
				symbols, seen[s.Name] = append(symbols, s), true
			}
		}
	}
	return symbols
}

func (d *Dims) example(s sym.Symbol) (int64, bool) {
	size, ok := d.examples[s.Name]
	return size, ok
}

// name calls each symbol after the first input axis that has it.
func (d *Dims) name() error {
	taken := names{"min": 1, "max": 1}
	with, examples := map[string]sym.Expr{}, map[string]int64{}
	unnamed := func(s sym.Symbol) bool { _, ok := with[s.Name]; return !ok }
	var derived []derivedDim
	ownAxes := map[string]sym.Expr{}
	// Axes that are a symbol go first, so that a derived one is written in their terms.
	for _, alone := range []bool{true, false} {
		for _, in := range d.inputs {
			for i, recorded := range axes(in) {
				e := recorded.Subst(d.Of)
				if _, ok := e.Symbol(); ok != alone || !slices.ContainsFunc(e.Symbols(), unnamed) {
					continue
				}
				s, factor, offset, ok := Linear(e)
				if !ok || factor < 1 {
					return diag.Errorf("axis %d of input %s has a size that no dim of the inputs determines", i, in.Name).
						Tryf("export with a Dim of its own for this axis")
				}
				name := identifier(in.Name)
				if !in.Number {
					name += "_" + strconv.Itoa(i)
				}
				name = taken.unique(name)
				lo, hi := e.Bounds()
				if !alone {
					lo = leastSize(lo)
				}
				own := sym.VarIn(name, lo, hi)
				with[s.Name] = own.AddInt(-offset).DivInt(factor)
				if size, ok := e.Eval(d.example); ok {
					examples[name] = size
				}
				if factor > 1 {
					derived = append(derived, derivedDim{with[s.Name].MulInt(factor).AddInt(offset), own})
					// Guards go by the symbols of the Signature, none of which has a space in its name.
					key := "axis " + name
					ownAxes[key] = own
					remainder := Apply("%", IntFormula(sym.Var(key)), IntFormula(sym.Int(factor)))
					d.addGuard(Apply("==", remainder, IntFormula(sym.Int(offset).ModInt(factor))))
				}
			}
		}
	}
	d.replace(with)
	d.examples, d.derived = examples, derived
	maps.Copy(d.current, ownAxes)
	return nil
}

// Linear takes apart an expression of the form factor*s + offset.
func Linear(e sym.Expr) (s sym.Symbol, factor, offset int64, ok bool) {
	offset, terms := e.Terms()
	if len(terms) != 1 || len(terms[0].Factors) != 1 || terms[0].Factors[0].Kind != sym.KindSymbol {
		return s, 0, 0, false
	}
	return terms[0].Factors[0].Symbol, terms[0].Coef, offset, true
}

func (d *Dims) find(name string) (sym.Symbol, error) {
	open := d.open()
	known := make([]string, len(open))
	for i, s := range open {
		if known[i] = s.Name; s.Name == name {
			return s, nil
		}
	}
	unknown := diag.Errorf("the model has no dim named %q", name)
	if len(known) == 0 {
		return sym.Symbol{}, unknown.Detailf("all its dims are fixed").Tryf("pass dynamic_shapes to torch.export.export")
	}
	return sym.Symbol{}, unknown.Detailf("its dims are: %s", strings.Join(known, ", "))
}

// byAxis turns names for the inputs' axes into new names for dims. The first name for a dim counts.
func (d *Dims) byAxis(names [][]string) map[string]string {
	to := map[string]string{}
	for i, in := range d.inputs[:min(len(names), len(d.inputs))] {
		for axis, name := range names[i][:min(len(names[i]), len(axes(in)))] {
			if s, ok := d.axis(axes(in)[axis]).Symbol(); ok && name != "" && to[s.Name] == "" {
				to[s.Name] = name
			}
		}
	}
	return to
}

func (d *Dims) rename(to map[string]string) error {
	if len(to) == 0 {
		return nil
	}
	renamed, examples := map[string]sym.Symbol{}, maps.Clone(d.examples)
	for _, old := range slices.Sorted(maps.Keys(to)) {
		name := to[old]
		s, err := d.find(old)
		if err != nil {
			return err
		}
		if identifier(name) != name || name == "min" || name == "max" {
			return diag.Errorf("%q cannot name a dim", name).Detailf("dims are written as Python expressions over their names").
				Tryf("ASCII letters, digits and underscores, starting with a letter")
		}
		if _, missing := d.find(name); missing == nil && to[name] == "" {
			return diag.Errorf("cannot rename dim %s to %s: another dim has that name", old, name).
				Tryf("another name; or rename both to one name, if they are always equal")
		}
		if other, merged := renamed[name]; merged {
			if examples[name] != d.examples[old] {
				return diag.Errorf("two dims are renamed to %s, but they differ", name).
					Detailf("they were recorded at sizes %d and %d", examples[name], d.examples[old]).Tryf("give each a name of its own")
			}
			s.Min, s.Max = max(s.Min, other.Min), min(s.Max, other.Max)
		}
		renamed[name], examples[name] = sym.Symbol{Name: name, Min: s.Min, Max: s.Max}, d.examples[old]
	}
	with := map[string]sym.Expr{}
	for old, name := range to {
		with[old] = renamed[name].Expr()
	}
	d.examples = examples
	return d.impose(with, "--rename-dim")
}

// batch lists the symbols that lead the first input, and any other input that was recorded at the same size.
// PyTorch gives each of them a symbol of its own unless an operator ties them together.
func (d *Dims) batch() []sym.Symbol {
	var symbols []sym.Symbol
	for _, in := range d.inputs {
		var s sym.Symbol
		dynamic := false
		if len(in.Recorded.Dims) > 0 {
			s, dynamic = d.axis(in.Recorded.Dims[0]).Symbol()
		}
		switch {
		case !dynamic && symbols == nil:
			return nil
		case dynamic && (symbols == nil || d.examples[s.Name] == d.examples[symbols[0].Name]):
			symbols = append(symbols, s)
		}
	}
	return symbols
}

func (d *Dims) fix(sizes map[string]int64) error {
	if len(sizes) == 0 {
		return nil
	}
	with := map[string]sym.Expr{}
	var flags []string
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		size := sizes[name]
		flag := "--dim " + name + "=" + strconv.FormatInt(size, 10)
		flags = append(flags, flag)
		named, err := d.find(name)
		symbols := []sym.Symbol{named}
		if err != nil && name == "batch" && len(d.batch()) > 0 {
			symbols, err = d.batch(), nil
		}
		if err != nil {
			return err
		}
		for i, s := range symbols {
			if own, both := sizes[s.Name]; both && own != size {
				if i > 0 {
					continue
				}
				return diag.Errorf("%s and --dim %s=%d fix the same dim", flag, s.Name, own).Tryf("give only one of them")
			}
			if size < s.Min {
				return breaks(flag, s.Name+" >= "+strconv.FormatInt(s.Min, 10))
			}
			if size > s.Max {
				return breaks(flag, s.Name+" <= "+strconv.FormatInt(s.Max, 10))
			}
			with[s.Name] = sym.Int(size)
		}
	}
	return d.impose(with, strings.Join(flags, " "))
}

// impose makes a substitution that the user asked for with these flags, and applies the guards again.
func (d *Dims) impose(with map[string]sym.Expr, flags string) error {
	before := &Dims{current: maps.Clone(d.current)}
	d.replace(with)
	if broken := d.settle(false); broken != nil {
		return breaks(flags, broken.python(before.Of))
	}
	return nil
}

func breaks(flags, guard string) error {
	return diag.Errorf("%s breaks a guard of the program", flags).Detailf("it was captured under the condition %s", guard).
		Tryf("sizes that meet the condition, or capture the program again at the sizes you need")
}

// recordHolds reports whether what PyTorch assumed still holds at the example sizes, now that dims are fixed.
func (d *Dims) recordHolds(s Signature) bool {
	sizes := &Dims{current: map[string]sym.Expr{}}
	for _, name := range d.symbols {
		size, ok := d.current[name].Eval(d.example)
		lo, hi := d.current[name].Bounds()
		if !ok || size < lo || size > hi || size < 2 && size != s.Examples[name] {
			return false
		}
		sizes.current[name] = sym.Int(size)
	}
	return !slices.ContainsFunc(s.Guards, func(guard *Formula) bool { return guard.fold(sizes.Of).truth() == sym.No })
}
