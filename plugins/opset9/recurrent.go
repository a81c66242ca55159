package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var (
	lstm    = recurrence{op: "LSTM", gates: []int{0, 3, 1, 2}}
	gru     = recurrence{op: "GRU", gates: []int{1, 0, 2}}
	rnnTanh = recurrence{op: "RNN", gates: []int{0}}
	rnnRelu = recurrence{op: "RNN", gates: []int{0}, activation: "Relu"}
)

var recurrent = []sdk.Rule{
	sdk.Lower("aten::lstm.input", lstm.padded),
	sdk.Lower("aten::gru.input", gru.padded),
	sdk.Lower("aten::rnn_tanh.input", rnnTanh.padded),
	sdk.Lower("aten::rnn_relu.input", rnnRelu.padded),
	sdk.Lower("aten::lstm_cell.default", lstmCell),
	sdk.Lower("aten::gru_cell.default", gruCell),
	sdk.Lower("aten::rnn_tanh_cell.default", rnnCell("Tanh")),
	sdk.Lower("aten::rnn_relu_cell.default", rnnCell("Relu")),
}

// recurrence is one of ONNX's recurrent operators.
type recurrence struct {
	op string
	// gates has, for each gate in ONNX's order, its place in PyTorch's.
	gates []int
	// activation is empty for the operator's default.
	activation string
	// lengths has that of each sequence in the batch, or is None if all have every step.
	lengths lower.Value
}

// recurrentWeights are the parameters of one direction of one layer. The biases and the projection may be None.
type recurrentWeights struct{ input, hidden, inputBias, hiddenBias, projection lower.Value }

func readRecurrentWeights(b *lower.Builder, c lower.Call, sets int) []recurrentWeights {
	params, plain := c.Tensors("params"), 2
	if c.Bool("has_biases") {
		plain = 4
	}
	if sets < 1 || len(params) != sets*plain && (len(params) != sets*(plain+1) || c.Name() != "aten::lstm") {
		b.Fail("%d parameters do not fit %d layers and directions", len(params), sets)
	}
	var weights []recurrentWeights
	for set := range slices.Chunk(params, len(params)/sets) {
		w := recurrentWeights{input: set[0], hidden: set[1]}
		if plain == 4 {
			w.inputBias, w.hiddenBias = set[2], set[3]
		}
		if len(set) > plain {
			w.projection = set[plain]
		}
		weights = append(weights, w)
	}
	return weights
}

func (r recurrence) padded(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("input")
	if !c.Bool("batch_first") {
		return r.stack(b, c, x, x.Dim(0), x.Dim(1))
	}
	results := r.stack(b, c, b.Transpose(x, 1, 0, 2), x.Dim(1), x.Dim(0))
	results[0] = b.Transpose(results[0], 1, 0, 2)
	return results
}

// stack returns the last layer's outputs, and the final states of all layers.
func (r recurrence) stack(b *lower.Builder, c lower.Call, x lower.Value, steps, batch sym.Expr) []lower.Value {
	initial, directions := c.Tensors("hx"), 1
	if x.Type() == dtype.Float64 || layer.Empty(x) {
		b.Decline("ONNX Runtime runs %s neither on float64 nor on an empty input", r.op)
	}
	if c.Bool("bidirectional") {
		directions = 2
	}
	dropout, train := c.Float("dropout"), c.Bool("train")
	weights, final := readRecurrentWeights(b, c, c.Int("num_layers")*directions), make([][]lower.Value, len(initial))
	for first := 0; first < len(weights); first += directions {
		if first > 0 && train && dropout > 0 {
			x = b.Call("aten::dropout", x, dropout, true)
		}
		states := slices.Clone(initial)
		for i := range states {
			if len(weights) > directions {
				states[i] = b.Narrow(states[i], 0, first, directions)
			}
		}
		own := weights[first : first+directions]
		var outputs []lower.Value
		if own[0].projection.IsNone() {
			outputs = r.run(b, x, []string{"forward", "bidirectional"}[directions-1], own, states)
		} else {
			outputs = r.runProjected(b, x, steps, own, states)
		}
		if directions == 1 {
			x = b.Squeeze(outputs[0], 1)
		} else {
			x = b.Reshape(b.Transpose(outputs[0], 0, 2, 1, 3), steps, batch, initial[0].Dim(2).MulInt(2))
		}
		for i := range final {
			final[i] = append(final[i], outputs[1+i])
		}
	}
	results := []lower.Value{x}
	for _, parts := range final {
		results = append(results, b.Concat(0, parts...))
	}
	return results
}

// run emits one layer. It returns the outputs [steps, directions, batch, hidden], then the final states.
func (r recurrence) run(b *lower.Builder, x lower.Value, direction string, weights []recurrentWeights, states []lower.Value) []lower.Value {
	size := weights[0].hidden.Dim(1)
	var input, hidden, biases []lower.Value
	for _, w := range weights {
		input, hidden = append(input, r.reorder(b, size, w.input)), append(hidden, r.reorder(b, size, w.hidden))
		if !w.inputBias.IsNone() {
			biases = append(biases, r.reorder(b, size, w.inputBias, w.hiddenBias))
		}
	}
	attrs := lower.Attrs{"hidden_size": size, "direction": direction, "initial_h": states[0]}
	if r.activation != "" {
		attrs["activations"] = slices.Repeat([]string{r.activation}, len(weights))
	}
	if len(biases) > 0 {
		attrs["B"] = b.Concat(0, biases...)
	}
	if !r.lengths.IsNone() {
		attrs["sequence_lens"] = b.Cast(r.lengths, dtype.Int32)
	}
	switch r.op {
	case "LSTM":
		attrs["initial_c"] = states[1]
	case "GRU":
		attrs["linear_before_reset"] = 1
	}
	return b.OpN(1+len(states), r.op, x, b.Concat(0, input...), b.Concat(0, hidden...), attrs)
}

// reorder joins the gates of the parameters in ONNX's order, under a new axis for the direction.
func (r recurrence) reorder(b *lower.Builder, size sym.Expr, params ...lower.Value) lower.Value {
	var gates []lower.Value
	for _, p := range params {
		for _, gate := range r.gates {
			gates = append(gates, b.Narrow(p, 0, size.MulInt(int64(gate)), size))
		}
	}
	return b.Unsqueeze(b.Concat(0, gates...), 0)
}

// runProjected is run for an LSTM that projects its hidden state, which ONNX's does not. That one keeps the state before
// the projection, which moves into the recurrent weights. The initial state has no such form, so it enters as input to the first step.
func (r recurrence) runProjected(b *lower.Builder, x lower.Value, steps sym.Expr, weights []recurrentWeights, states []lower.Value) []lower.Value {
	var outputs, hidden, cells []lower.Value
	for i, w := range weights {
		var first any = steps.AddInt(-1).MulInt(int64(i))
		if i == 1 && !r.lengths.IsNone() {
			first = b.Unsqueeze(b.Sub(r.lengths, 1), 1)
		}
		isFirst := b.Equal(b.Unsqueeze(b.Iota(steps), 1, 2), first)
		extended := b.Concat(2, x, b.Where(isFirst, b.Narrow(states[0], 0, i, 1), 0))
		w.input, w.hidden = b.Concat(1, w.input, w.hidden), b.Op("MatMul", w.hidden, w.projection)
		y := r.run(b, extended, []string{"forward", "reverse"}[i], []recurrentWeights{w}, []lower.Value{{}, b.Narrow(states[1], 0, i, 1)})
		project := b.Transpose(w.projection, 1, 0)
		outputs, hidden, cells = append(outputs, b.Op("MatMul", y[0], project)), append(hidden, b.Op("MatMul", y[1], project)), append(cells, y[2])
	}
	return []lower.Value{b.Concat(1, outputs...), b.Concat(0, hidden...), b.Concat(0, cells...)}
}

// cellInputs returns what the input and the hidden state each give to a cell's gates.
func cellInputs(b *lower.Builder, c lower.Call, hidden lower.Value) (fromInput, fromHidden lower.Value) {
	return applyLinear(b, c.Tensor("input"), c.Tensor("w_ih"), c.Tensor("b_ih")), applyLinear(b, hidden, c.Tensor("w_hh"), c.Tensor("b_hh"))
}

func splitGates(b *lower.Builder, x, hidden lower.Value, count int) []lower.Value {
	return b.Split(x, hidden.Rank()-1, slices.Repeat([]sym.Expr{hidden.Dim(-1)}, count)...)
}

func rnnCell(activation string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		return b.Op(activation, b.Add(cellInputs(b, c, c.Tensor("hx"))))
	}
}

func lstmCell(b *lower.Builder, c lower.Call) []lower.Value {
	states := c.Tensors("hx")
	if len(states) != 2 {
		b.Fail("hx has %d tensors, and not 2", len(states))
	}
	gates := splitGates(b, b.Add(cellInputs(b, c, states[0])), states[0], 4)
	admit, keep, emit := b.Op("Sigmoid", gates[0]), b.Op("Sigmoid", gates[1]), b.Op("Sigmoid", gates[3])
	cell := b.Add(b.Mul(keep, states[1]), b.Mul(admit, b.Op("Tanh", gates[2])))
	return []lower.Value{b.Mul(emit, b.Op("Tanh", cell)), cell}
}

func gruCell(b *lower.Builder, c lower.Call) lower.Value {
	hidden := c.Tensor("hx")
	fromInput, fromHidden := cellInputs(b, c, hidden)
	x, h := splitGates(b, fromInput, hidden, 3), splitGates(b, fromHidden, hidden, 3)
	reset, update := b.Op("Sigmoid", b.Add(x[0], h[0])), b.Op("Sigmoid", b.Add(x[1], h[1]))
	candidate := b.Op("Tanh", b.Add(x[2], b.Mul(reset, h[2])))
	return b.Add(candidate, b.Mul(update, b.Sub(hidden, candidate)))
}
