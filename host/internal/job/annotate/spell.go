package annotate

import (
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// generated starts the name of a dim that depends on data. Such names are given anew in each run.
const generated = "unk__"

// speller names fresh symbols: as the file does where it names one, and otherwise by number.
type speller struct {
	inputs *inputDims
	names  map[sym.Symbol]string
	next   int
	// named holds what name has returned, by the encoding of its argument.
	named map[string]sym.Expr
}

func newSpeller(m *onnxio.Model, inputs *inputDims) *speller {
	sp := &speller{inputs: inputs, names: map[sym.Symbol]string{}, named: map[string]sym.Expr{}}
	used := map[string]bool{}
	adopt := func(s *onnxio.Scope, infos []*onnx.ValueInfoProto, shared bool) {
		for _, info := range infos {
			if v := s.Lookup(info.GetName()); v != nil {
				sp.adopt(v.Fact, info.Type, used, shared)
			}
		}
	}
	for i, s := range m.Scopes {
		adopt(s, s.Proto.ValueInfo, true)
		if i > 0 {
			adopt(s, s.Proto.Input, true)
			adopt(s, s.Proto.Output, true)
		}
	}
	// People give one name, such as "dynamic", to unrelated dims of the outputs. That must not spread.
	adopt(m.Scopes[0], m.Scopes[0].Proto.Output, false)
	return sp
}

// adopt takes the file's name for each dim of f that is a lone fresh symbol.
func (sp *speller) adopt(f *fact.Fact, declared *onnx.TypeProto, used map[string]bool, shared bool) {
	for f != nil && f.Elem != nil {
		f, declared = f.Elem, elemType(declared)
	}
	dims := dimsOf(declared)
	if f == nil || len(f.Dims) != len(dims) {
		return
	}
	for i, d := range f.Dims {
		if !d.HasFresh() {
			continue
		}
		text := dims[i].GetDimParam()
		if s, ok := d.Symbol(); ok && sp.names[s] == "" && sp.isOwnName(text) && (shared || !used[text]) {
			sp.names[s], used[text] = text, true
		}
	}
}

// isOwnName reports whether a dim's text is somebody's name for it, and no claim about the inputs' dims.
func (sp *speller) isOwnName(text string) bool {
	return text != "" && sp.inputs.parse(text).IsUnknown() && !strings.Contains(text, generated) && isName(text)
}

// spell returns an expression that prints as e is to be written.
func (sp *speller) spell(e sym.Expr) sym.Expr {
	if e.HasFresh() {
		named, ok := sp.named[e.Encode()]
		if !ok {
			named = sp.name(e)
			sp.named[e.Encode()] = named
		}
		return named
	}
	if len(sp.inputs.spelled) > 0 {
		if text, ok := sp.inputs.spelled[e.Encode()]; ok {
			return sym.Var(text)
		}
	}
	return e
}

// name gives the fresh symbols of e their names.
func (sp *speller) name(e sym.Expr) sym.Expr {
	// Symbols come sorted, so the numbers do not depend on the order in which Subst asks.
	for _, s := range e.Symbols() {
		for s.Fresh() && sp.names[s] == "" {
			name := generated + strconv.Itoa(sp.next)
			sp.next++
			if _, taken := sp.inputs.symbols[name]; !taken {
				sp.names[s] = name
			}
		}
	}
	return e.Subst(func(s sym.Symbol) (sym.Expr, bool) {
		name, ok := sp.names[s]
		return sym.VarIn(name, s.Min, s.Max), ok
	})
}
