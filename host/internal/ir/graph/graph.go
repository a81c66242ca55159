// Package graph is the ONNX graph that the stages of a job pass along. Values are linked by pointer,
// so names matter only when a file is read or written.
package graph

import (
	"iter"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// HostDomain has the operators that stand for work that the host has yet to do. No file holds them.
const HostDomain = "opdock"

// The operators of HostDomain.
const (
	// SizesOp gives the int64 scalar or vector whose elements are those of its output's fact. Package sizes replaces it.
	// Its inputs, if any, are results of AnchorOp.
	SizesOp = "Sizes"
	// AnchorOp passes on a value that has a size which depends on data, and keeps the fact that names the size.
	AnchorOp = "Anchor"
	// FoldOp, RequireOp and InlineOp are the steps of those names in the answer of a rewrite rule.
	FoldOp    = "Fold"
	RequireOp = "Require"
	InlineOp  = "Inline"
	// QuantizeOp and PackOp are those of a rule that stores weights.
	QuantizeOp = "Quantize"
	PackOp     = "Pack"
	// ComplexOp makes a complex tensor from its real and imaginary parts, and PartsOp gives them back. Lowering removes both.
	ComplexOp = "Complex"
	PartsOp   = "Parts"
)

// GuardsKey is the entry of a model's metadata that lists the unproven guards of an exported program, a line each.
const GuardsKey = "opdock.guards"

// Model is a graph with the operator sets that it uses.
type Model struct {
	Graph *Graph
	// Opsets gives the version of each domain. The default domain is "".
	Opsets map[string]int
	// Metadata becomes the model's metadata_props.
	Metadata map[string]string
}

// Graph lists nodes so that each comes after those it reads from. A subgraph reads the values of
// enclosing graphs directly. Constants belong to no graph: they are the values with Data.
type Graph struct {
	Inputs  []*Value
	Nodes   []*Node
	Outputs []*Value
	// Proto is the message that the graph was read from, or nil. The writer takes from it what has no field here.
	Proto *onnx.GraphProto

	graphLinks
}

// Value is a graph input, a constant or a node's output.
type Value struct {
	// Name is empty until the value is given one.
	Name string
	// Fact is nil until it is inferred.
	Fact *fact.Fact
	// Declared is what a file or a rule claims, or nil. It holds where inference finds nothing.
	Declared *fact.Fact
	// Data is set for a constant.
	Data *weights.Tensor
	// Source is set for a value that a file stores or declares.
	Source *Source

	valueLinks
}

// Source holds the messages that a value was read from. Any of them may be nil.
type Source struct {
	// Info declares the value.
	Info *onnx.ValueInfoProto
	// Tensor or Sparse stores it, in Graph. For an input it is the default, which a caller may override.
	// Any other value that has one and no Data is a constant that can only be passed on, such as strings.
	Tensor *onnx.TensorProto
	Sparse *onnx.SparseTensorProto
	Graph  *onnx.GraphProto
}

// Node is one ONNX operator. An absent input or output is nil.
type Node struct {
	Name   string
	Domain string
	Op     string
	// Version is set while a model changes its opset, for a node that is still spelled for this other one.
	Version int
	// Attrs may be shared between nodes, so replace them and never change them.
	// An attribute that holds a graph is in Subgraphs instead.
	Attrs     []*onnx.AttributeProto
	Subgraphs []Subgraph
	Inputs    []*Value
	Outputs   []*Value
	// Metadata becomes the node's metadata_props.
	Metadata []*onnx.StringStringEntryProto
	// Pinned marks a node that runs for its effect, such as failing, and stays even if nothing reads its results.
	Pinned bool
	// Faithful marks a node that a plain target would do without, or a result of such nodes.
	Faithful bool
	// Origin is set in an export.
	Origin *Origin
	// Proto is the message that the node was read from, or nil. The writer takes from it what has no field here.
	Proto *onnx.NodeProto

	nodeLinks
}

// Subgraph is an attribute that holds a graph.
type Subgraph struct {
	Attr  string
	Graph *Graph
	// Proto is the attribute that it was read from, or nil. The graphs of a list share one, and are named "attr[i]".
	Proto *onnx.AttributeProto
}

// Attr returns the attribute of that name, or nil.
func (n *Node) Attr(name string) *onnx.AttributeProto {
	for _, a := range n.Attrs {
		if a.GetName() == name {
			return a
		}
	}
	return nil
}

// InputDims returns the dims of input i, and whether they are known.
func (n *Node) InputDims(i int) ([]sym.Expr, bool) {
	if v := n.Input(i); v != nil && v.Fact != nil {
		return v.Fact.Dims, v.Fact.Ranked
	}
	return nil, false
}

// QualifiedOp returns the operator as rules name it: "Concat", "com.microsoft::MoE".
func (n *Node) QualifiedOp() string { return JoinOp(n.Domain, n.Op) }

// JoinOp names an operator of a domain as rules do.
func JoinOp(domain, op string) string {
	if domain == "" {
		return op
	}
	return domain + "::" + op
}

// SplitOp is the inverse of JoinOp.
func SplitOp(qualified string) (domain, op string) {
	if domain, op, ok := strings.Cut(qualified, "::"); ok {
		return domain, op
	}
	return "", qualified
}

// HasOpOf reports whether two nodes are of one operator.
func (n *Node) HasOpOf(other *Node) bool { return n.Op == other.Op && n.Domain == other.Domain }

// IsHost reports whether n is of this operator of HostDomain.
func (n *Node) IsHost(op string) bool { return n.Domain == HostDomain && n.Op == op }

// Opaque reports whether n must be written as it is, since the program that spelled it out gave it metadata.
func (n *Node) Opaque() bool { return n.Proto == nil && len(n.Metadata) > 0 }

// All yields the nodes of g and of its subgraphs at any depth, each node before those inside it.
func (g *Graph) All() iter.Seq[*Node] {
	return func(yield func(*Node) bool) { g.all(yield) }
}

func (g *Graph) all(yield func(*Node) bool) bool {
	for _, n := range g.Nodes {
		if !yield(n) {
			return false
		}
		for _, sub := range n.Subgraphs {
			if !sub.Graph.all(yield) {
				return false
			}
		}
	}
	return true
}
