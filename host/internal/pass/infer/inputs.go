package infer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// Inputs knows the dim names of a model's inputs. Inference uses no other name of the file's, so that
// it finds the same when it reads the names that it wrote.
type Inputs struct {
	// symbols gives the symbol, or the fixed size, for each name. A merged name has the symbol of another.
	symbols map[string]sym.Expr
	// types holds the type of each input, with every dim of a tensor named.
	types map[*graph.Value]*fact.Fact
	// texts lists the dims in those types that are not numbers.
	texts  []string
	parsed map[string]sym.Expr
	// aliases gives, for INPUT_dimAXIS, the name of that axis if it is one that reads as an expression.
	aliases map[string]string
}

// nameInputs gives each dim of the inputs a name or a number.
func nameInputs(inputs []*graph.Value, o Options) (*Inputs, error) {
	in := &Inputs{
		symbols: map[string]sym.Expr{}, types: map[*graph.Value]*fact.Fact{}, parsed: map[string]sym.Expr{}, aliases: map[string]string{},
	}
	taken := map[string]bool{}
	for _, v := range inputs {
		v.Declared.Any(func(d sym.Expr) bool { taken[d.String()] = true; return false })
	}
	for _, v := range inputs {
		in.types[v] = in.name(v, taken, o.Proven)
	}
	largest := int64(sym.PosInf)
	if o.MaxDim > 0 {
		largest = o.MaxDim
	}
	for _, text := range in.texts {
		// No runtime holds a caller to "past + 1", and models with that name are fed other sizes.
		names := []string{text}
		if !o.Proven {
			names = namesIn(text, taken)
		}
		for _, name := range names {
			in.symbols[name] = sym.VarIn(name, 0, largest)
		}
	}
	for _, given := range slices.Sorted(maps.Keys(o.Dims)) {
		name, size := given, o.Dims[given]
		if !in.Has(name) {
			name = cmp.Or(in.aliases[given], given)
		}
		if !in.Has(name) {
			return nil, diag.Errorf("no input of the model has a dim named %q", name).
				Detailf("the inputs' dims are named: %s", listed(slices.Sorted(maps.Keys(in.symbols))))
		}
		if size < 0 {
			return nil, diag.Errorf("the dim %q cannot be %d", name, size)
		}
		if earlier, fixed := in.symbols[name].Const(); fixed && earlier != size {
			return nil, diag.Errorf("the dim %q cannot be both %d and %d", name, earlier, size)
		}
		in.symbols[name] = sym.Int(size)
	}
	for _, text := range in.texts {
		if size, ok := in.Parse(text).Const(); ok && size < 0 {
			return nil, diag.Errorf("the input dim %q would be %d", text, size)
		}
	}
	return in, nil
}

// name returns the declared type of an input, with a new name for each dim of a tensor that has neither a name
// nor a size. The items of a sequence may differ, so their dims get none, and for proven facts they lose those they have.
func (in *Inputs) name(v *graph.Value, taken map[string]bool, proven bool) *fact.Fact {
	if v.Declared == nil {
		return &fact.Fact{}
	}
	axis := -1
	return v.Declared.Map(func(d sym.Expr) sym.Expr {
		axis++
		text, byAxis := d.String(), identifier(v.Name)+"_dim"+strconv.Itoa(axis)
		switch {
		case !isSymbolic(d):
			return d
		case proven && hasItems(v.Declared):
			return sym.Unknown()
		case IsName(text):
			if proven && IsExpression(text) {
				in.aliases[byAxis] = text
			}
		case v.Declared.Kind != fact.KindTensor:
			return sym.Unknown()
		default:
			if text = byAxis; taken[text] {
				text += "_" + strconv.Itoa(len(in.texts))
			}
			for taken[text] {
				text += "_"
			}
			taken[text] = true
		}
		in.texts = append(in.texts, text)
		return sym.Var(text)
	})
}

// hasItems reports whether a type may hold more than one tensor.
func hasItems(f *fact.Fact) bool {
	return f != nil && (f.Kind == fact.KindSequence || f.Kind == fact.KindMap || hasItems(f.Elem))
}

// Type returns the type to write for an input. Each dim is a number, or a symbol whose name is its text.
func (in *Inputs) Type(v *graph.Value) *fact.Fact {
	return in.types[v].Map(func(d sym.Expr) sym.Expr {
		if d.IsUnknown() || !isSymbolic(d) {
			return d
		}
		switch e := in.Parse(d.String()); {
		case !isSymbolic(e):
			return e
		case in.Replaced(d.String()):
			return sym.Var(e.String())
		}
		return d
	})
}

// Has reports whether the inputs have a dim of this name.
func (in *Inputs) Has(name string) bool {
	_, ok := in.symbols[name]
	return ok
}

// Replaced reports whether a dim's text has a name that was fixed, or merged into another.
func (in *Inputs) Replaced(text string) bool {
	replaced := func(s sym.Symbol) bool { return in.Has(s.Name) && in.symbols[s.Name].String() != s.Name }
	return replaced(sym.Symbol{Name: text}) || slices.ContainsFunc(sym.Parse(text, nil).Symbols(), replaced)
}

// Spellings gives the inputs' own text, such as "past + seq", for each dim that would print otherwise.
func (in *Inputs) Spellings() map[string]string {
	spellings := map[string]string{}
	for _, text := range slices.Backward(in.texts) {
		if printed := in.Parse(text).String(); printed != text && !in.Replaced(text) {
			spellings[printed] = text
		}
	}
	return spellings
}

// narrow makes Parse give the symbols that the facts hold.
func (in *Inputs) narrow(r ranges) {
	for name, e := range in.symbols {
		in.symbols[name] = r.apply(e)
	}
	clear(in.parsed)
}

// merge gives each pair of dims one name, and reports whether any had two.
func (in *Inputs) merge(pairs []*wire.MergedDims) (changed bool) {
	for _, pair := range pairs {
		kept, dropped := in.symbols[pair.GetKept()], in.symbols[pair.GetDropped()]
		if !isSymbolic(kept) || !isSymbolic(dropped) || kept.Equal(dropped) {
			continue
		}
		for name, e := range in.symbols {
			if e.Equal(dropped) {
				in.symbols[name], changed = kept, true
			}
		}
		clear(in.parsed)
	}
	return changed
}

// IsName is false for what converters write to mean that a dim has no name, and for what reads as a number.
func IsName(text string) bool {
	_, number := sym.Parse(text, nil).Const()
	return !number && text != "" && text != "None" && text != "*" && !strings.HasPrefix(text, sym.FreshMark)
}

// IsExpression reports whether a dim's text reads as arithmetic, as "past + 1" and "max-len" do.
func IsExpression(text string) bool {
	s, lone := sym.Parse(text, nil).Symbol()
	return !lone || s.Name != text
}

func identifier(name string) string {
	name = strings.Map(func(r rune) rune {
		if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) {
			return r
		}
		return '_'
	}, name)
	if name == "" || unicode.IsDigit(rune(name[0])) {
		return "_" + name
	}
	return name
}

// namesIn returns the names in an input's dim. A text such as "batch-size" or "dim-1" is one name,
// unless its words are dims themselves.
func namesIn(text string, lone map[string]bool) []string {
	var names []string
	arithmetic := strings.ContainsAny(text, "+*( ") || strings.Contains(text, "//")
	for _, s := range sym.Parse(text, nil).Symbols() {
		if !lone[s.Name] && !arithmetic {
			return []string{text}
		}
		names = append(names, s.Name)
	}
	return names
}

// Parse returns the expression that a dim's text stands for, or sym.Unknown if it has a name that no input has.
func (in *Inputs) Parse(text string) sym.Expr {
	if e, ok := in.symbols[text]; ok {
		return e
	}
	e, ok := in.parsed[text]
	if !ok {
		e = sym.Parse(text, func(name string) sym.Expr {
			if s, ok := in.symbols[name]; ok {
				return s
			}
			return sym.Unknown()
		})
		in.parsed[text] = e
	}
	return e
}

func listed(names []string) string {
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > maxListed:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListed], ", "), len(names)-maxListed)
	}
	return strings.Join(names, ", ")
}
