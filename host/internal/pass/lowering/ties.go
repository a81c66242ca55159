package lowering

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/sym"
)

// Two axes of the inputs that have one dim must be equal, and no runtime checks that. If a guard made them equal, the
// model checks it, since operators that broadcast accept unequal sizes. If the user declared them equal, other sizes
// break the model's interface, and it checks them only where no node takes values that come from both.

// inputAxis is an axis of one of the model's inputs or, if axis is -1, the number that the input is.
type inputAxis struct {
	input *graph.Value
	axis  int
}

// String is the name of the symbol that stands for the axis in a guard.
func (a inputAxis) String() string {
	if a.axis < 0 {
		return "int(" + a.input.Name + ")"
	}
	return fmt.Sprintf("%s.shape[%d]", a.input.Name, a.axis)
}

func (a inputAxis) size() sym.Expr {
	if a.axis < 0 {
		return a.input.Fact.Ints[0]
	}
	return a.input.Fact.Dims[a.axis]
}

// untiedAxes returns a guard for each axis that repeats a dim, if it is equated or no node ties it to the dim's first axis.
func untiedAxes(g *graph.Graph, equated map[program.Axis]bool) ([]*formula.Formula, map[string]inputAxis) {
	bySymbol := map[string][]inputAxis{}
	for _, in := range g.Inputs {
		for axis := -len(in.Fact.Ints); axis < len(in.Fact.Dims); axis++ {
			at := inputAxis{in, max(axis, -1)}
			for _, s := range at.size().Symbols() {
				bySymbol[s.Name] = append(bySymbol[s.Name], at)
			}
		}
	}
	var guards []*formula.Formula
	axes := map[string]inputAxis{}
	for _, name := range slices.Sorted(maps.Keys(bySymbol)) {
		for _, at := range untied(g, name, bySymbol[name], equated) {
			if _, listed := axes[at.String()]; !listed {
				axes[at.String()] = at
				guards = append(guards, formula.Apply("==", formula.Int(sym.Var(at.String())), formula.Int(at.size())))
			}
		}
	}
	return guards, axes
}

// untied returns those of the axes that have a symbol which need a guard.
func untied(g *graph.Graph, symbol string, axes []inputAxis, equated map[program.Axis]bool) []inputAxis {
	if len(axes) < 2 {
		return nil
	}
	// The model reads the symbol from the first axis that is nothing else.
	source := axes[max(0, slices.IndexFunc(axes, func(a inputAxis) bool { _, alone := a.size().Symbol(); return alone }))]
	group := groups(g, symbol, source.input, axes)
	members := map[*graph.Value]int{}
	for _, root := range group {
		members[root]++
	}
	covered := map[*graph.Value]bool{group[source.input]: true}
	return slices.DeleteFunc(slices.Clone(axes), func(a inputAxis) bool {
		root := group[a.input]
		tied := a == source || covered[root] && members[root] > 1 && !equated[program.Axis{Input: a.input.Name, Index: max(a.axis, 0)}]
		covered[root] = true
		return tied
	})
}

// groups maps each input that has one of the axes to the first of those that nodes tie it to.
// A value that gets the dim from no other, as a range of positions does, has it from source.
func groups(g *graph.Graph, symbol string, source *graph.Value, axes []inputAxis) map[*graph.Value]*graph.Value {
	parent, from := map[*graph.Value]*graph.Value{}, map[*graph.Value]*graph.Value{}
	for _, a := range axes {
		if parent[a.input] = a.input; a.axis >= 0 {
			from[a.input] = a.input
		}
	}
	root := func(v *graph.Value) *graph.Value {
		for parent[v] != v {
			v, parent[v] = parent[v], parent[parent[v]]
		}
		return v
	}
	has := func(e sym.Expr) bool {
		return slices.ContainsFunc(e.Symbols(), func(s sym.Symbol) bool { return s.Name == symbol })
	}
	apart := len(parent)
	for n := range g.All() {
		var first *graph.Value
		for _, v := range n.Inputs {
			switch {
			case from[v] == nil:
			case first == nil:
				first = root(from[v])
			case root(from[v]) != first:
				parent[root(from[v])] = first
				apart--
			}
		}
		for _, v := range n.Outputs {
			if v != nil && slices.ContainsFunc(v.Fact.Dims, has) {
				from[v] = cmp.Or(first, source)
			}
		}
		if apart == 1 {
			break
		}
	}
	for in := range parent {
		parent[in] = root(in)
	}
	return parent
}
