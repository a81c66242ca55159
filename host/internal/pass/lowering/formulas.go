package lowering

import (
	"cmp"
	"errors"

	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// This file builds the nodes that compute a guard's formula.

// pythonOperators names the function that a program calls for each operator of a formula.
var pythonOperators = map[string]string{
	"+": "operator::add", "-": "operator::sub", "*": "operator::mul", "/": "operator::truediv", "//": "operator::floordiv",
	"%": "operator::mod", "**": "operator::pow", "<<": "operator::lshift", ">>": "operator::rshift",
	"==": "operator::eq", "!=": "operator::ne", "<": "operator::lt", "<=": "operator::le", ">": "operator::gt", ">=": "operator::ge",
	"and": "operator::and_", "&": "operator::and_", "or": "operator::or_", "|": "operator::or_", "^": "aten::bitwise_xor.Tensor",
	"not": "torch::sym_not", "if": "torch::sym_ite", "min": "torch::sym_min", "max": "torch::sym_max", "float": "torch::sym_float",
	"math.trunc": "math::trunc", "math.floor": "math::floor", "math.ceil": "math::ceil", "math.sqrt": "torch::_sym_sqrt",
	"abs": "aten::abs.default", "round": "aten::round.default",
}

// compute returns the scalar that a formula gives when the model runs. The rules for Python's own arithmetic spell it.
func (c *checker) compute(f *formula.Formula) (*graph.Value, error) {
	if e, ok := f.Fold(nil).AsInt(); ok && !f.IsComparison() {
		return c.integer(e), nil
	}
	if x, ok := f.AsFloat(); ok {
		data := weights.FromFloats(dtype.Float64, nil, []float64{x})
		known, err := data.Fact()
		return &graph.Value{Fact: known, Data: data}, err
	}
	op := pythonOperators[f.Op]
	if op == "" {
		return nil, refuse("opdock cannot compute %s", f)
	}
	inputs, arguments := make([]*graph.Value, len(f.Args)), make([]*wire.Argument, len(f.Args))
	for i, arg := range f.Args {
		var err error
		if inputs[i], err = c.compute(arg); err != nil {
			return nil, err
		}
		arguments[i] = &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_NUMBER, Int: int64(i)}
	}
	return c.call(op, inputs, arguments...)
}

func (c *checker) integer(e sym.Expr) *graph.Value {
	if n, ok := e.Const(); ok {
		return &graph.Value{Fact: fact.Scalar(e), Data: weights.FromInts(dtype.Int64, nil, []int64{n})}
	}
	s, _ := e.Symbol()
	at, ok := c.axes[s.Name]
	switch {
	case !ok:
		n := &graph.Node{Domain: graph.HostDomain, Op: graph.SizesOp, Outputs: []*graph.Value{{Fact: fact.Scalar(e)}}, Origin: c.origin}
		c.nodes = append(c.nodes, n)
		return n.Outputs[0]
	case at.axis < 0:
		return c.add("Identity", fact.Tensor(dtype.Int64), nil, at.input)
	}
	dims := c.add("Shape", fact.Tensor(dtype.Int64, sym.Int(int64(len(at.input.Fact.Dims)))), nil, at.input)
	return c.add("Gather", fact.Tensor(dtype.Int64), onnx.Attr("axis", 0), dims, c.integer(sym.Int(int64(at.axis))))
}

// add adds a node with at most one attribute, and returns its result.
func (c *checker) add(op string, result *fact.Fact, attr *onnx.AttributeProto, inputs ...*graph.Value) *graph.Value {
	n := &graph.Node{Op: op, Inputs: inputs, Outputs: []*graph.Value{{Fact: result}}, Origin: c.origin}
	if attr != nil {
		n.Attrs = append(n.Attrs, attr)
	}
	c.nodes = append(c.nodes, n)
	return n.Outputs[0]
}

// call lowers a PyTorch operator that has one result.
func (c *checker) call(op string, inputs []*graph.Value, arguments ...*wire.Argument) (*graph.Value, error) {
	f, err := c.fragment(c.ctx, &request{opset: c.opset, call: &wire.Call{Op: op, Arguments: arguments, Results: 1}, inputs: factsOf(inputs), ofHost: true})
	if refused, ok := errors.AsType[*refusal](err); ok {
		return nil, refused.through(op)
	} else if err != nil {
		return nil, err
	}
	results, err := c.splice(f, inputs, c.origin)
	if err != nil || results[0] == nil {
		return nil, cmp.Or(err, error(&fault{rule: f.rule, cause: "it leaves its result undefined"}))
	}
	return results[0], nil
}

func tensorArgument(index int64) *wire.Argument {
	return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_TENSOR, Int: index}
}
