package annotate

import (
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// generated starts the name of a dim that depends on data. Such names are given anew in each run.
const generated = "unk__"

// speller names fresh symbols: as the file does where it names one, and otherwise by number.
type speller struct {
	inputs *infer.Inputs
	// spellings gives the inputs' own text for an expression.
	spellings map[string]string
	// meanings gives the dim that the file means by each name of its own. It is sym.Unknown for a name that is on
	// dims which may differ, as when an exporter calls every output dim "dim". Such a name is not written.
	meanings map[string]sym.Expr
	names    map[sym.Symbol]string
	next     int
	// named holds what name has returned, by the encoding of its argument.
	named map[string]sym.Expr
}

func newSpeller(m *onnxio.Model, report *infer.Report) *speller {
	sp := &speller{
		inputs: report.Inputs, spellings: report.Inputs.Spellings(),
		meanings: map[string]sym.Expr{}, names: map[sym.Symbol]string{}, named: map[string]sym.Expr{},
	}
	var uses []ownName
	for i, s := range m.Scopes {
		lists := [][]*onnx.ValueInfoProto{s.Proto.ValueInfo, s.Proto.Output, s.Proto.Input}
		if i == 0 {
			lists = lists[:2]
		}
		for k, infos := range lists {
			for _, info := range infos {
				if v := s.Lookup(info.GetName()); v != nil {
					uses = sp.appendOwnNames(uses, v.Fact, info.Type, i == 0 && k == 1)
				}
			}
		}
	}
	for _, use := range uses {
		// Where no rule can tell, the file's word is taken that two dims inside the model are equal.
		if s, lone := use.dim.Symbol(); lone && report.Undetermined[s] && !use.onOutput && sp.names[s] == "" {
			sp.names[s] = use.text
		}
	}
	for _, use := range uses {
		dim := use.dim
		if s, lone := dim.Symbol(); lone && sp.names[s] != "" {
			dim = sym.Var(sp.names[s])
		}
		if earlier, ok := sp.meanings[use.text]; ok && earlier.String() != dim.String() {
			dim = sym.Unknown()
		}
		sp.meanings[use.text] = dim
	}
	for _, use := range uses {
		if s, lone := use.dim.Symbol(); lone && s.Fresh() && sp.names[s] == "" && sp.keeps(use.text) {
			sp.names[s] = use.text
		}
	}
	return sp
}

// ownName is a name that the file gives to a dim, and that could be written for it.
type ownName struct {
	text     string
	dim      sym.Expr
	onOutput bool
}

// appendOwnNames adds the names in a declared type. Inside the model only a fresh symbol takes one.
func (sp *speller) appendOwnNames(uses []ownName, f *fact.Fact, declared *onnx.TypeProto, onOutput bool) []ownName {
	for dim, d := range onnxio.PairDims(declared, f) {
		if _, lone := d.Symbol(); (onOutput && !d.IsUnknown() || lone && d.HasFresh()) && sp.isOwnName(dim.GetDimParam()) {
			uses = append(uses, ownName{dim.GetDimParam(), d, onOutput})
		}
	}
	return uses
}

// isOwnName reports whether a dim's text is somebody's name for it, and no claim about the inputs' dims.
func (sp *speller) isOwnName(text string) bool {
	return text != "" && sp.inputs.Parse(text).IsUnknown() && !strings.Contains(text, generated) && infer.IsName(text)
}

// keeps reports whether a dim's text is a name of the file's own that stands for one size.
func (sp *speller) keeps(text string) bool {
	return sp.isOwnName(text) && !sp.meanings[text].IsUnknown()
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
	if len(sp.spellings) > 0 {
		if text, ok := sp.spellings[e.String()]; ok {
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
			if !sp.inputs.Has(name) {
				sp.names[s] = name
			}
		}
	}
	return e.Subst(func(s sym.Symbol) (sym.Expr, bool) {
		name, ok := sp.names[s]
		return sym.VarIn(name, s.Min, s.Max), ok
	})
}
