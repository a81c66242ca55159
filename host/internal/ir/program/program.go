// Package program is a PyTorch program in memory, as the readers give it and lowering takes it.
package program

import (
	"cmp"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/unique"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/wire"
)

// Program is a graph of PyTorch operators, and the conditions under which it holds.
type Program struct {
	// StateMode is what the user asks for the weights that the program writes to.
	StateMode StateMode
	// Graph has the inputs and outputs of the exported model, under their final names.
	Graph *Graph
	// Examples gives the size at which each dim of the inputs was recorded. Lowering compares its dims
	// with the recorded ones at these sizes. It is nil when recorded dims cannot be relied on.
	Examples map[string]int64
	Guards   Guards
	// Writes lists the weights whose new values a functional program gives as results.
	Writes []Write
	// State lists the written weights that have become inputs, under their names as such.
	State []State
	// Warnings are about the file that the program was read from.
	Warnings diag.List
	// Equated marks the axes that have another's dim because of a guard, and not because the user declared so.
	Equated map[Axis]bool

	wanted []string     // the user's names for the outputs
	taken  unique.Names // by inputs and outputs
}

// Graph lists nodes in the order in which they run. A subgraph reads only its own inputs and constants.
type Graph struct {
	Inputs  []*Value
	Nodes   []*Node
	Outputs []*Value
	// OutputNames parallels Outputs in a program's main graph, since outputs may repeat or be inputs.
	OutputNames []string
}

// Value is a graph input, a constant or a result of a node.
type Value struct {
	Name string
	// Recorded is what PyTorch recorded, with a fresh symbol for each data-dependent size and sym.Unknown
	// for a dim that it did not record. It is exact for the program's inputs and for constants.
	// For a node's result it is only a check and a forecast, and may be nil.
	Recorded *fact.Fact
	// Layout gives the recorded strides. It may be nil.
	Layout func() *wire.Layout
	// Number is set for a Python number, which is held as an int64, double or bool scalar.
	Number bool
	// Data is set for a weight or another constant.
	Data *weights.Tensor
	// Overlapping finds another input whose example shared elements with this input's, or another such weight. It may be nil, or return nil.
	Overlapping func() *Value
}

// Node is one call of a PyTorch operator.
type Node struct {
	// Call refers to Inputs and to Graphs by index. Lowering fills in its results and unused fields.
	Call   *wire.Call
	Inputs []*Value
	Graphs []*Graph
	// Outputs holds the results with lists flattened. An undefined one is nil.
	// Once mutation is removed, a node that writes has the results that its rule gives.
	Outputs []*Value
	// WriteBack marks a node that carries a write through the view that result View of Call is.
	// Its last input is the view's new value, and its one output is the new value of what is viewed.
	WriteBack bool
	View      int
	// Autocast marks a node that ran under torch.autocast, whose casts were not recorded.
	Autocast bool
	Origin   *graph.Origin
}

// Layouts returns the layouts of the node's inputs, then those of its results.
func (n *Node) Layouts() []*wire.Layout {
	var layouts []*wire.Layout
	for _, v := range slices.Concat(n.Inputs, n.Outputs) {
		layouts = append(layouts, v.InMemory())
	}
	return layouts
}

// InMemory returns the layout of v, which may be nil. It is empty if none was recorded.
func (v *Value) InMemory() *wire.Layout {
	if v == nil || v.Layout == nil {
		return &wire.Layout{}
	}
	return cmp.Or(v.Layout(), &wire.Layout{})
}

// ResultTypes returns the items of the argument that stands for a subgraph: the element type of each of its outputs.
func (g *Graph) ResultTypes() (items []*wire.Argument) {
	for _, out := range g.Outputs {
		items = append(items, &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_TYPE, Int: int64(out.Recorded.Type)})
	}
	return items
}
