// Package shape is what a shape rule is written against. A rule reads a node's inputs and attributes and
// sets the facts of its outputs:
//
//	func twice(n *shape.Node) {
//		dims := n.In(0).Dims()
//		axis := n.Axis("axis", len(dims))
//		dims[axis] = dims[axis].MulInt(2)
//		n.Out(0).Set(dims...)
//	}
//
// A rule handles neither errors nor unknowns. Reading what is not known ends the rule, and the outputs keep
// what was set until then, so set first what needs least. Reading what a valid node would have, and this one
// lacks, fails the model with a message. Where the operator has an ONNX schema, the element types of the
// outputs and the defaults of the attributes come from it.
//
// A rule must never claim a dim that a run could contradict. Where it cannot tell, it uses [Node.Fresh].
//
// A rule may also give an output's [Value], so that nodes whose inputs are constant are folded.
package shape

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// Func is a shape rule. It must depend on nothing but the node, since it may be run again or not at all.
type Func func(n *Node)

// LikeInput is the rule of an operator whose first output has the dims of its first input, and its element
// type too unless a schema gives another.
func LikeInput(n *Node) { n.Out(0).Like(n.In(0)) }

// Node is an ONNX node and what is known of its inputs. It lasts until the rule returns.
type Node struct {
	walk    *walk
	form    *form
	place   int32
	inputs  []*fact.Fact // nil where absent
	outputs []fact.Fact

	symbols   int // fresh ones made so far
	subgraphs int // questions so far
	asks      *wire.SubgraphQuestion
	folding   *folding // nil unless the host asks for the node's value
}

// Op is the name of the operator, without its domain.
func (n *Node) Op() string { return n.form.GetNode().GetOpType() }

// Opset is the version of the node's domain that the model imports.
func (n *Node) Opset() int { return int(n.form.GetOpset()) }

// Invalid ends the rule because the model cannot run. The host adds the node and its inputs to the message.
func (n *Node) Invalid(format string, args ...any) { outcome.Invalid(format, args...) }

// Stop ends the rule. The outputs keep what was set.
func (n *Node) Stop() { outcome.Stop() }

// Try runs a part of the rule. If that stops at something unknown, the rule goes on after it.
func (n *Node) Try(part func()) {
	switch failure := outcome.Run(part); {
	case failure != nil:
		outcome.Fail(failure)
	case n.asks != nil:
		n.Stop()
	}
}

// Settings decodes the plugin's settings into v, as [json.Unmarshal] does. Without any, v stays as it is.
func (n *Node) Settings(v any) {
	if n.walk.settings == "" {
		return
	}
	if err := json.Unmarshal([]byte(n.walk.settings), v); err != nil {
		n.Invalid("the plugin's settings do not fit the rule: %v", err)
	}
}

// Fresh returns a new symbol for a dim that depends on data. Use one symbol for dims that are always equal.
func (n *Node) Fresh() sym.Expr { return n.FreshIn(0, sym.PosInf) }

// FreshIn returns a new symbol from lo to hi, both included.
func (n *Node) FreshIn(lo, hi int64) sym.Expr {
	n.symbols++
	return sym.VarIn(n.prefix()+"."+strconv.Itoa(n.symbols-1), lo, hi)
}

func (n *Node) prefix() string { return n.walk.GetFresh() + strconv.Itoa(int(n.place)) + "." }

// Made reports whether a symbol was made by this node or inside its subgraphs.
func (n *Node) Made(s sym.Symbol) bool { return strings.HasPrefix(s.Name, n.prefix()) }

// FreshDims returns the dims of a tensor of which only the rank is known.
func (n *Node) FreshDims(rank int) []sym.Expr {
	n.checkRank(rank)
	dims := make([]sym.Expr, rank)
	for i := range dims {
		dims[i] = n.Fresh()
	}
	return dims
}

func (n *Node) checkRank(rank int) {
	if rank < 0 || rank > fact.MaxRank {
		n.Invalid("rank %d is outside the supported range of 0 to %d", rank, fact.MaxRank)
	}
}

// Subgraph returns the facts of the outputs of the graph in an attribute, given those of its inputs.
// Each call costs a round trip to the host. The last one for a graph decides the facts written into it.
func (n *Node) Subgraph(attribute string, inputs ...*fact.Fact) []*fact.Fact {
	n.required(attribute, onnx.AttributeProto_GRAPH)
	answered := n.walk.GetSubgraphs()
	if n.subgraphs == len(answered) {
		n.asks = &wire.SubgraphQuestion{Attribute: attribute, Inputs: wire.EncodeFacts(inputs)}
		n.Stop()
	}
	n.subgraphs++
	return n.walk.decode(answered[n.subgraphs-1].GetFacts())
}
