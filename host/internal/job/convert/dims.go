package convert

import (
	"maps"

	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/sdk/sym"
)

// withDerivedDims adds the input dims, such as "2*n+1", that follow from the fixed ones in a model that opdock exported.
// Another producer may not mean such a name as an equation. A name that stands only inside those dims is left out.
func withDerivedDims(g *graph.Graph, producer string, dims map[string]int64) (map[string]int64, error) {
	if producer != onnxio.Producer || len(dims) == 0 {
		return dims, nil
	}
	var texts []string
	for _, in := range g.Inputs {
		in.Declared.Any(func(d sym.Expr) bool { texts = append(texts, d.String()); return false })
	}
	all := maps.Clone(dims)
	for _, text := range texts {
		if !infer.IsName(text) || !infer.IsExpression(text) {
			continue
		}
		e := sym.Parse(text, nil)
		size, known := e.Eval(func(s sym.Symbol) (int64, bool) { size, fixed := dims[s.Name]; return size, fixed && size >= 0 })
		if !known {
			continue
		}
		if given, fixed := dims[text]; fixed && given != size {
			return nil, diag.Errorf("the dim %q cannot be %d, since the other dims make it %d", text, given, size)
		}
		all[text] = size
		for _, s := range e.Symbols() {
			delete(all, s.Name)
		}
	}
	for _, text := range texts {
		if size, fixed := dims[text]; fixed {
			all[text] = size
		}
	}
	return all, nil
}

// checkDefaults fails if the fixed dims give an input another shape than its default has.
func checkDefaults(g *graph.Graph, dims map[string]int64) error {
	for _, in := range g.Inputs {
		if len(dims) == 0 || in.Source == nil || in.Fact == nil {
			continue
		}
		stored := in.Source.Tensor.GetDims()
		if in.Source.Sparse != nil {
			stored = in.Source.Sparse.GetDims()
		}
		for axis := range min(len(stored), len(in.Fact.Dims)) {
			if size, fixed := in.Fact.Dims[axis].Const(); fixed && size != stored[axis] {
				return diag.Errorf("axis %d of the input %q cannot be %d", axis, in.Name, size).
					Detailf("its default, the initializer of that name, has the shape %v", stored).
					Tryf("the size %d, or leave that dim open", stored[axis])
			}
		}
	}
	return nil
}
