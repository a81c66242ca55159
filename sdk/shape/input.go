package shape

import (
	"slices"
	"strconv"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// Input is an input that the node has. Slices that its methods return are the rule's to change.
type Input struct {
	node  *Node
	index int
}

// NumInputs counts the node's inputs, absent ones included.
func (n *Node) NumInputs() int { return len(n.inputs) }

// Has reports whether the node has input i.
func (n *Node) Has(i int) bool { return i >= 0 && i < len(n.inputs) && n.inputs[i] != nil }

// In returns input i, which the node must have.
func (n *Node) In(i int) Input {
	in := Input{n, i}
	if !n.Has(i) {
		n.Invalid("%s is missing", in)
	}
	return in
}

// Inputs returns all the inputs. None may be absent.
func (n *Node) Inputs() []Input {
	inputs := make([]Input, len(n.inputs))
	for i := range inputs {
		inputs[i] = n.In(i)
	}
	return inputs
}

// String names the input for a message, as in "input 1 (shape)".
func (in Input) String() string {
	name := "input " + strconv.Itoa(in.index)
	if s := in.node.form.schema; s != nil && s.Input(in.index) != nil {
		name += " (" + s.Input(in.index).Name + ")"
	}
	return name
}

// Fact is all that is known of the input. Do not change it.
func (in Input) Fact() *fact.Fact { return in.node.inputs[in.index] }

// Type is the element type, which may be dtype.Unknown.
func (in Input) Type() dtype.Type { return in.Fact().Type }

// Ranked reports whether the rank is known. The input must be a tensor.
func (in Input) Ranked() bool { return in.of(fact.KindTensor, "a tensor").Ranked }

func (in Input) of(kind fact.Kind, name string) *fact.Fact {
	f := in.Fact()
	if f.Kind != kind && f.Kind != fact.KindUnknown {
		in.node.Invalid("%s is %s, but must be %s", in, f, name)
	}
	return f
}

// Rank is the number of dims. If it is unknown, the rule ends.
func (in Input) Rank() int {
	if !in.Ranked() {
		in.node.Stop()
	}
	return len(in.Fact().Dims)
}

// Dims returns the dims. If the rank is unknown, the rule ends.
func (in Input) Dims() []sym.Expr { return in.OfRank(in.Rank()) }

// OfRank returns the dims of an input that must have this rank. They are fresh if its rank is unknown.
func (in Input) OfRank(rank int) []sym.Expr {
	if !in.Ranked() {
		return in.node.FreshDims(rank)
	}
	if in.Rank() != rank {
		in.node.Invalid("%s is %s, but must have rank %d", in, in.Fact(), rank)
	}
	return in.node.named(in.Fact().Dims)
}

// AtLeast returns the dims of an input that must have this rank or a higher one. If it is unknown, the rule ends.
func (in Input) AtLeast(rank int) []sym.Expr {
	if in.Rank() < rank {
		in.node.Invalid("%s is %s, but must have rank %d or more", in, in.Fact(), rank)
	}
	return in.Dims()
}

// Dim returns one dim, counted from the back if axis is negative. It is fresh if the rank is unknown.
func (in Input) Dim(axis int) sym.Expr {
	if !in.Ranked() {
		return in.node.Fresh()
	}
	dims := in.AtLeast(max(axis+1, -axis))
	return dims[(axis+len(dims))%len(dims)]
}

// Count is the number of elements. If the rank is unknown, the rule ends.
func (in Input) Count() sym.Expr { return sym.Product(in.Dims()...) }

// Elements returns the elements of a small integer tensor, with a fresh symbol of either sign for each that
// is unknown. If their number is unknown, the rule ends.
func (in Input) Elements() []sym.Expr {
	if in.Type().IsFloat() {
		in.node.Invalid("%s is %s, but must hold integers", in, in.Fact())
	}
	if known, ok := in.Fact().Elements(); ok {
		return slices.Clone(known)
	}
	count, ok := in.Count().Const()
	if !ok || count > fact.MaxInts {
		in.node.Stop()
	}
	return in.freshElements(int(count))
}

// ElementsOf is like Elements for an input that must have count of them. It never ends the rule early.
func (in Input) ElementsOf(count int) []sym.Expr {
	if has, ok := in.Fact().Count(); !ok {
		return in.freshElements(count)
	} else if has != int64(count) {
		in.node.Invalid("%s has %d elements, but must have %d", in, has, count)
	}
	return in.Elements()
}

func (in Input) freshElements(count int) []sym.Expr {
	elements := make([]sym.Expr, count)
	for i := range elements {
		elements[i] = in.node.freshElement(in.Type())
	}
	return elements
}

// Scalar returns the only element of an integer tensor, or a fresh symbol of either sign.
func (in Input) Scalar() sym.Expr { return in.ElementsOf(1)[0] }

// Consts returns the elements of an integer tensor, if they are all numbers.
func (in Input) Consts() ([]int64, bool) {
	elements, ok := in.Fact().Elements()
	if !ok {
		return nil, false
	}
	return sym.Consts(elements)
}

// Sequence returns the fact of an input that must be a sequence. Its Elem is never nil.
func (in Input) Sequence() *fact.Fact {
	f := in.of(fact.KindSequence, "a sequence")
	if f.Kind == fact.KindUnknown {
		return &fact.Fact{Kind: fact.KindSequence, Elem: f, Length: sym.Unknown()}
	}
	return f
}
