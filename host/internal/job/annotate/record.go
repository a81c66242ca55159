package annotate

import (
	"fmt"
	"iter"
	"slices"

	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// recorder puts the inferred facts into the file's messages.
type recorder struct {
	*speller
	model  *onnxio.Model
	report *infer.Report
	// fixed reports that the user fixed some dim.
	fixed bool
	// stale describes each declaration that inference contradicts.
	stale []string
	// decisions caches what is written for each declaration. Most values of a deep model share a few.
	decisions map[declaration]decision
}

// declaration is an inferred fact, and what is declared of the value, if anything.
type declaration struct {
	inferred *fact.Fact
	declared *onnx.TypeProto
	at       place
}

// decision is the type to write, or nil for none.
type decision struct {
	written *onnx.TypeProto
	stale   bool
}

// place is where a value is declared. It decides how much of the declaration outlives inference.
type place uint8

const (
	// inSubgraph keeps nothing: a traced loop body declares the dims of one iteration.
	inSubgraph place = iota
	// inMain keeps the dims that a missing rule left open.
	inMain
	// atOutput keeps names too.
	atOutput
)

func newRecorder(m *onnxio.Model, report *infer.Report, fixed bool) *recorder {
	return &recorder{speller: newSpeller(m, report), model: m, report: report, fixed: fixed, decisions: map[declaration]decision{}}
}

// record visits values in the graph's order, whatever the file declares, since that order numbers the fresh names.
func (r *recorder) record() {
	for i, s := range r.model.Scopes {
		r.numberFresh(s.Graph)
		seen := make(map[*graph.Value]bool, len(s.Proto.ValueInfo)+len(s.Proto.Output))
		update := func(infos []*onnx.ValueInfoProto, at place) {
			for _, info := range infos {
				if v := s.Lookup(info.GetName()); v != nil {
					d := r.decideOnce(declaration{v.Fact, info.Type, at})
					if d.stale && !seen[v] {
						r.stale = append(r.stale, fmt.Sprintf("%q is declared %s, and inferred %s", v.Name, describe(info.Type), describe(d.written)))
					}
					info.Type, seen[v] = d.written, true
				}
			}
		}
		if i == 0 {
			r.recordInputs(s)
			update(s.Proto.Output, atOutput)
			update(s.Proto.ValueInfo, inMain)
		} else {
			update(s.Proto.Input, inSubgraph)
			update(s.Proto.Output, inSubgraph)
			update(s.Proto.ValueInfo, inSubgraph)
		}
		for v := range computed(s.Graph.Nodes) {
			if seen[v] {
				continue
			}
			if t := r.decideOnce(declaration{inferred: v.Fact}).written; t != nil {
				s.Proto.ValueInfo = append(s.Proto.ValueInfo, &onnx.ValueInfoProto{Name: &v.Name, Type: t})
			}
		}
	}
}

// recordInputs writes the dims of the model's inputs that were named, fixed or merged.
func (r *recorder) recordInputs(s *onnxio.Scope) {
	for _, info := range s.Proto.Input {
		for dim, e := range onnxio.PairDims(info.Type, r.inputs.Type(s.Lookup(info.GetName()))) {
			if !e.IsUnknown() {
				onnxio.SetDim(dim, e)
			}
		}
	}
}

// computed yields the outputs of nodes, without those in their subgraphs.
func computed(nodes []*graph.Node) iter.Seq[*graph.Value] {
	return func(yield func(*graph.Value) bool) {
		for _, n := range nodes {
			for _, v := range n.Outputs {
				if v != nil && !yield(v) {
					return
				}
			}
		}
	}
}

func (r *recorder) numberFresh(g *graph.Graph) {
	for _, v := range g.Inputs {
		r.spelled(v.Fact)
	}
	for v := range computed(g.Nodes) {
		if !isExact(v.Fact) {
			r.spelled(v.Fact)
		}
	}
}

// spelled keeps what a file can state of f, with its dims as they are written.
func (r *recorder) spelled(f *fact.Fact) *fact.Fact {
	if f == nil {
		return nil
	}
	g := &fact.Fact{Kind: f.Kind, Type: f.Type, Ranked: f.Ranked, Dims: make([]sym.Expr, len(f.Dims)), Elem: r.spelled(f.Elem)}
	for i, d := range f.Dims {
		g.Dims[i] = r.spell(d)
	}
	return g
}

func (r *recorder) decideOnce(c declaration) decision {
	v, ok := r.decisions[c]
	if !ok {
		v = r.decide(c)
		r.decisions[c] = v
	}
	return v
}

func (r *recorder) decide(c declaration) decision {
	f, declared := c.inferred, onnxio.Declared(c.declared, r.inputs.Parse)
	if f == nil || declared == nil && c.declared.GetValue() != nil {
		return decision{written: c.declared} // a sparse or opaque type, of which facts know less than the file
	}
	if c.at == atOutput && declared != nil {
		// ONNX's checker demands a rank of an output, so the declared one stays where none is known.
		f = f.Fill(declared.Map(func(sym.Expr) sym.Expr { return sym.Unknown() }), nil)
	}
	written := r.spelled(f)
	agrees := r.reconcile(written, f, declared, c.declared, c.at)
	t := onnxio.TypeProto(written)
	if t == nil {
		return decision{written: c.declared}
	}
	onnxio.CarryAnnotations(c.declared, t)
	return decision{written: t, stale: !agrees}
}

// reconcile changes written to keep what it should of a declaration, and reports whether that agrees with f.
func (r *recorder) reconcile(written, f, declared *fact.Fact, old *onnx.TypeProto, at place) bool {
	if f == nil || declared == nil || f.Kind == fact.KindUnknown || declared.Kind == fact.KindUnknown {
		return true
	}
	if f.Kind != declared.Kind || f.Ranked && declared.Ranked && len(f.Dims) != len(declared.Dims) {
		return false
	}
	agrees := r.reconcile(written.Elem, f.Elem, declared.Elem, onnxio.ElemType(old), at)
	agrees = agrees && (f.Type == declared.Type || f.Type == dtype.Unknown || declared.Type == dtype.Unknown)
	for i := range min(len(f.Dims), len(declared.Dims)) {
		got, stated, text := f.Dims[i], declared.Dims[i], old.GetTensorType().GetShape().GetDim()[i].GetDimParam()
		_, number := got.Const()
		switch open := isOpen(got); {
		case stated.IsUnknown():
			if (at == atOutput || got.IsUnknown()) && r.keeps(text) && (!number || !r.fixed) {
				written.Dims[i] = sym.Var(text)
			}
		case open && got.Eq(stated) == sym.No, !open && differ(got, stated):
			agrees = false
		case open && at != inSubgraph && r.report.Refuted == nil && r.undetermined(got):
			written.Dims[i] = r.spell(stated)
		case !open && at == atOutput && text != "" && !r.fixed && !r.inputs.Replaced(text) && got.Eq(stated) == sym.Yes:
			written.Dims[i] = sym.Var(text)
		}
	}
	return agrees
}

// undetermined reports whether a dim is open only because a rule is missing. The file may then know better.
func (r *recorder) undetermined(d sym.Expr) bool {
	return d.HasFresh() && !slices.ContainsFunc(d.Symbols(), func(s sym.Symbol) bool { return s.Fresh() && !r.report.Undetermined[s] })
}

// differ reports whether two dims are unequal at some sample of the inputs' sizes. It decides only whether to warn,
// so it leaves out sizes of 0 and 1, which exporters do not consider, and those at which either has no value.
func differ(a, b sym.Expr) bool {
	if a.Equal(b) {
		return false
	}
	places := map[sym.Symbol]int64{}
	for _, s := range append(a.Symbols(), b.Symbols()...) {
		if _, ok := places[s]; !ok {
			places[s] = int64(len(places))
		}
	}
	for _, base := range [...]int64{2, 7, 96, 100_003} {
		for _, step := range [...]int64{0, 5} {
			value := func(s sym.Symbol) (int64, bool) { return min(s.Min+base+step*places[s], s.Max), true }
			x, okX := a.Eval(value)
			y, okY := b.Eval(value)
			if okX && okY && x != y && x > 0 {
				return true
			}
		}
	}
	return false
}
