package pt2

import (
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/sym"
)

// guards reads the document's guards. The arguments are the leaves of what the program was called with,
// nil where one is baked in.
func (r *reader) guards(arguments []*program.Value) []*program.Formula {
	if len(r.doc.guards) == 0 {
		return nil
	}
	sources := r.sources(arguments)
	onLayout := false
	p := parser{source: func(path []string) *program.Formula {
		axis := -1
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
			return program.IntFormula(in.Recorded.Ints[0])
		case in != nil && 0 <= axis && axis < len(in.Recorded.Dims):
			return program.IntFormula(in.Recorded.Dims[axis])
		}
		return nil
	}}
	var guards []*program.Formula
	for _, text := range r.doc.guards {
		onLayout = false
		guard := p.parse(text)
		if onLayout { // an ONNX tensor has none
			continue
		}
		// A guard that fails at the sizes it was recorded at has been misread.
		if guard == nil || guard.Int(r.example).Is(0) {
			guard = program.TextFormula(text)
		}
		guards = append(guards, guard)
	}
	return guards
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
