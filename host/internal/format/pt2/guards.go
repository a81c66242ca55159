package pt2

import (
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/sym"
)

// guards reads the document's guards. The arguments are the leaves of what the program was called with,
// nil where one is baked in.
func (r *reader) guards(arguments []*program.Value) []*formula.Formula {
	guards := r.assertions()
	if len(r.doc.guards) == 0 {
		return guards
	}
	sources := r.sources(arguments)
	onLayout := false
	names := formula.Names{Path: func(path []string) *formula.Formula {
		path, axis := path[1:], -1 // after the L
		switch n := len(path); {
		case n > 1 && path[n-1] == "storage_offset()", n > 2 && path[n-2] == "stride()":
			onLayout = true
			return nil
		case n > 2 && path[n-2] == "size()":
			axis, _ = strconv.Atoi(path[n-1])
			path = path[:n-2]
		}
		in, ok := sources[strings.Join(path, "_")]
		if !ok && len(path) > 1 { // L['kwargs']['x']
			in = sources[strings.Join(path[1:], "_")]
		}
		switch {
		case in != nil && in.Number && axis < 0 && len(in.Recorded.Ints) == 1:
			return formula.Int(in.Recorded.Ints[0])
		case in != nil && 0 <= axis && axis < len(in.Recorded.Dims):
			return formula.Int(in.Recorded.Dims[axis])
		}
		return nil
	}}
	for _, text := range r.doc.guards {
		onLayout = false
		guard := formula.Parse(text, names)
		if onLayout { // an ONNX tensor has none
			continue
		}
		// A guard that fails at the sizes it was recorded at has been misread.
		if guard == nil || guard.Size(r.example).Is(0) {
			guard = formula.Text(text)
		}
		guards = append(guards, guard)
	}
	return guards
}

// assertions returns the guards that PyTorch left in the graph, to be checked as the program runs.
func (r *reader) assertions() (guards []*formula.Formula) {
	for _, n := range r.doc.graph.nodes {
		if !strings.HasSuffix(n.target, "._assert_scalar.default") || len(n.args) == 0 {
			continue
		}
		// One on a size that depends on data has no value at the examples. Eager PyTorch fails there too.
		if guard := r.formula(r.doc.graph.numbers[n.args[0].GetText()].size); guard.Fold(r.example).Truth() == sym.Yes && !slices.ContainsFunc(guard.Symbols(), r.lacksExample) {
			guards = append(guards, guard)
		}
	}
	return guards
}

func (r *reader) lacksExample(s sym.Symbol) bool {
	_, ok := r.examples[s.Name]
	return !ok
}

// testedSizes yields the dynamic sizes that an operator of the main graph is known to compare with 1: those of tensors
// that have enough axes to be channels-last, that a convolution reads or gives, or that are the parts of a split.
func (r *reader) testedSizes(yield func(*formula.Formula) bool) {
	tested := map[string]bool{}
	for _, n := range r.doc.graph.nodes {
		switch _, name, _ := strings.Cut(n.target, ".aten."); {
		case strings.HasPrefix(name, "conv"):
			for _, a := range slices.Concat(n.args, n.outputs) {
				tested[a.GetText()] = true
			}
		case strings.HasPrefix(name, "split"), strings.HasPrefix(name, "chunk"):
			for _, a := range n.outputs {
				for _, part := range a.GetItems() {
					tested[part.GetText()] = true
				}
			}
		}
	}
	seen := map[string]bool{"": true}
	for name, m := range r.doc.graph.tensors {
		if len(m.sizes) < 4 && !tested[name] {
			continue
		}
		for _, s := range m.sizes {
			if !seen[s.expr] && !yield(r.formula(s)) {
				return
			}
			seen[s.expr] = true
		}
	}
}

func (r *reader) example(s sym.Symbol) (sym.Expr, bool) {
	size, ok := r.examples[s.Name]
	return sym.Int(size), ok
}

// sources maps each way in which a guard may refer to an argument, with its steps joined, to the argument.
// An ambiguous one maps to nil.
func (r *reader) sources(arguments []*program.Value) map[string]*program.Value {
	sources := map[string]*program.Value{}
	add := func(key string, in *program.Value) {
		if other, taken := sources[key]; taken && other != in {
			in = nil
		}
		sources[key] = in
	}
	paths := leafPaths(r.doc.inSpec, r.doc.tupleFields)
	for i, in := range arguments {
		add("flat_args_"+strconv.Itoa(i), in)
		// The tree is a pair: the positional arguments, then those with keywords.
		if len(paths) != len(arguments) || len(paths[i]) < 2 {
			continue
		}
		path := paths[i][1:]
		if position, err := strconv.Atoi(path[0].text); err == nil && !path[0].named && 0 <= position && position < len(r.doc.argNames) {
			path[0].text = r.doc.argNames[position]
		}
		add(joinSteps(path), in)
	}
	for _, in := range arguments {
		if in == nil {
			continue
		}
		if _, taken := sources[in.Name]; !taken {
			sources[in.Name] = in
		}
	}
	return sources
}
