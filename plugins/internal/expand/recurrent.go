package expand

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// maxUnrolled is the longest sequence whose steps are written out.
const maxUnrolled = 1024

var recurrent = []sdk.Rule{
	Many("RNN", unrolled(1, []string{"Tanh"}, rnnStep)),
	Many("GRU", unrolled(1, []string{"Sigmoid", "Tanh"}, gruStep)),
	Many("LSTM", unrolled(2, []string{"Sigmoid", "Tanh", "Tanh"}, lstmStep)),
}

// cell is one direction of a recurrent node.
type cell struct {
	*lower.MatchedNode
	hidden sym.Expr
	// weight and bias apply to the hidden state. The weight is transposed.
	weight, bias lower.Value
	activations  []string
}

// A step gives the next state from the last, and from the input with its own weight and bias applied.
type step func(b *lower.Builder, c cell, input lower.Value, state []lower.Value) []lower.Value

func (c cell) gates(b *lower.Builder, x lower.Value, count int) []lower.Value {
	return b.Split(x, 2, slices.Repeat([]sym.Expr{c.hidden}, count)...)
}

func (c cell) recurrence(b *lower.Builder, h lower.Value) lower.Value {
	return Plus(b, b.Op("MatMul", h, c.weight), c.bias)
}

func rnnStep(b *lower.Builder, c cell, input lower.Value, state []lower.Value) []lower.Value {
	return []lower.Value{b.Op(c.activations[0], b.Add(input, c.recurrence(b, state[0])))}
}

func gruStep(b *lower.Builder, c cell, input lower.Value, state []lower.Value) []lower.Value {
	h := state[0]
	x, r := c.gates(b, input, 3), c.gates(b, c.recurrence(b, h), 3)
	update, reset := b.Op(c.activations[0], b.Add(x[0], r[0])), b.Op(c.activations[0], b.Add(x[1], r[1]))
	if c.Int("linear_before_reset") != 0 {
		r[2] = b.Mul(reset, r[2])
	} else {
		r[2] = c.gates(b, c.recurrence(b, b.Mul(reset, h)), 3)[2]
	}
	candidate := b.Op(c.activations[1], b.Add(x[2], r[2]))
	return []lower.Value{b.Add(candidate, b.Mul(update, b.Sub(h, candidate)))}
}

func lstmStep(b *lower.Builder, c cell, input lower.Value, state []lower.Value) []lower.Value {
	gates := c.gates(b, b.Add(input, c.recurrence(b, state[0])), 4)
	open := func(i int) lower.Value { return b.Op(c.activations[0], gates[i]) }
	memory := b.Add(b.Mul(open(2), state[1]), b.Mul(open(0), b.Op(c.activations[1], gates[3])))
	return []lower.Value{b.Mul(open(1), b.Op(c.activations[2], memory)), memory}
}

// unrolled returns the rule for an operator with so many states and these default activations.
func unrolled(states int, activations []string, next step) func(*lower.Builder, *lower.MatchedNode) []lower.Value {
	return func(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
		Without(b, n, 4, 7)
		n.Ignore("hidden_size")
		batchFirst := n.Int("layout") != 0
		timeFirst := func(v lower.Value) lower.Value {
			if batchFirst {
				return b.MoveAxis(v, 1, 0)
			}
			return v
		}
		x, hidden := timeFirst(n.Input(0)), n.Input(2).Dim(2)
		if length := number(b, x.Dim(0), "sequence length"); length < 1 || length > maxUnrolled {
			b.Decline("only sequences of 1 to %d steps are unrolled", maxUnrolled)
		}
		results := make([][]lower.Value, 1+states) // for each output, a part for each direction
		for d := range number(b, n.Input(1).Dim(0), "number of directions") {
			state := make([]lower.Value, states)
			for i := range state {
				if state[i] = b.Full(x.Type(), 0, x.Dim(1), hidden); !n.Input(5 + i).IsNone() {
					state[i] = b.Gather(timeFirst(n.Input(5+i)), 0, d)
				}
			}
			c := cell{MatchedNode: n, hidden: hidden, activations: activationsOf(b, n, d, activations)}
			for i, part := range c.run(b, x, d, state, next) {
				results[i] = append(results[i], part)
			}
		}
		outputs := []lower.Value{b.Concat(1, results[0]...)}
		if batchFirst {
			outputs[0] = b.MoveAxis(outputs[0], 2, 0)
		}
		for _, parts := range results[1:] {
			outputs = append(outputs, timeFirst(b.Concat(0, parts...)))
		}
		return outputs
	}
}

func activationsOf(b *lower.Builder, n *lower.MatchedNode, direction int, defaults []string) []string {
	given, names := n.Attr("activations").GetStrings(), slices.Clone(defaults)
	for i := range names {
		if at := direction*len(names) + i; at < len(given) {
			names[i] = string(given[at])
		}
		if !slices.Contains([]string{"Sigmoid", "Tanh", "Relu"}, names[i]) {
			b.Decline("it is not unrolled with the activation %s", names[i])
		}
	}
	return names
}

// run goes through x in direction d. It returns all the hidden states and then the last state, each with an axis for the direction.
func (c cell) run(b *lower.Builder, x lower.Value, d int, state []lower.Value, next step) []lower.Value {
	own := func(input int) lower.Value { return b.Gather(c.Input(input), 0, d) }
	c.weight, x = b.Transpose(own(2), 1, 0), b.Op("MatMul", x, b.Transpose(own(1), 1, 0))
	if width := c.Input(1).Dim(1); !c.Input(3).IsNone() {
		biases := b.Split(own(3), 0, width, width)
		x, c.bias = b.Add(x, biases[0]), biases[1]
	}
	length := number(b, x.Dim(0), "sequence length")
	inputs, hidden, order := b.Split(x, 0, sym.Ones(length)...), make([]lower.Value, length), lower.Axes(0, length)
	if c.String("direction") == "reverse" || d == 1 {
		slices.Reverse(order)
	}
	for i := range state {
		state[i] = b.Unsqueeze(state[i], 0)
	}
	for _, t := range order {
		state = next(b, c, inputs[t], state)
		hidden[t] = state[0]
	}
	return append([]lower.Value{b.Unsqueeze(b.Concat(0, hidden...), 1)}, state...)
}
