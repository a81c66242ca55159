package program

import (
	"iter"
	"maps"
	"slices"
	"strconv"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/unique"
	"github.com/opdock/opdock/sdk/sym"
)

// Signature is a program's inputs as a reader finds them, over symbols with any names.
type Signature struct {
	// Inputs have their default names and their recorded facts. The fact of a number holds it as its element.
	Inputs []*Value
	// Examples gives the size at which each symbol was recorded.
	Examples map[string]int64
	// Guards are those that PyTorch recorded.
	Guards []*formula.Formula
	// Sizes yields the dynamic sizes that PyTorch's own operators compare with 1, as those of feature maps. It may be nil.
	Sizes iter.Seq[*formula.Formula]
}

// Dims tells what became of the symbols of a Signature.
type Dims struct {
	inputs   []*Value
	symbols  []string            // of the Signature, in the order of the inputs
	current  map[string]sym.Expr // for each of those
	examples map[string]int64    // for the symbols in current
	numbers  map[string]bool     // those of the Signature that are number inputs
	guards   []guard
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
	for _, text := range naming.Guards {
		f := parseGuard(text, s.Inputs)
		if f == nil {
			return nil, nil, diag.Errorf("cannot read the guard %q", text).Tryf("a condition on the inputs, such as inputs[0].shape[1] >= 2")
		}
		d.addGuard(f, true)
	}
	if err := d.simplifyGuards(s); err != nil {
		return nil, nil, err
	}
	equated := d.equated(naming.Axes)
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
	p := &Program{Graph: &Graph{Inputs: s.Inputs}, Guards: d.remaining(), Equated: equated, Examples: map[string]int64{}}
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

func (d *Dims) simplifyGuards(s Signature) error {
	assumed := newAssumption(d, s)
	assumed.relaxRanges()
	broken := d.settle(assumed.covers)
	if broken == nil {
		assumed.dropPositiveFactors()
		broken = d.settle(keepAll)
	}
	if broken != nil {
		return diag.Errorf("the program's guards contradict each other").Tryf("export and save it again")
	}
	return nil
}

func keepAll(guard) bool { return false }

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
		d.addGuard(guard, false)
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

// Of gives a symbol of the Signature in terms of the final dims. It suits sym.Expr.Subst and formula.Formula.Fold.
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
	taken := unique.Names{}
	taken.Reserve("min")
	taken.Reserve("max")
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
				name = taken.Take(name)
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
					remainder := formula.Apply("%", formula.Int(sym.Var(key)), formula.Int(sym.Int(factor)))
					d.addGuard(formula.Apply("==", remainder, formula.Int(sym.Int(offset).ModInt(factor))), true)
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
