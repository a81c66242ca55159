package numeric

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

// Rules makes the same lowering rule for each of several names of one operator.
func Rules[R lower.Value | []lower.Value](build func(*lower.Builder, lower.Call) R, ops ...string) []sdk.Rule {
	rules := make([]sdk.Rule, len(ops))
	for i, op := range ops {
		rules[i] = sdk.Lower(op, build)
	}
	return rules
}

// Since sets the lowest opset of all the rules.
func Since(opset int, rules []sdk.Rule) []sdk.Rule {
	for i, rule := range rules {
		rules[i] = rule.Since(opset)
	}
	return rules
}

// Operands returns a call's first two arguments as tensors of the type that PyTorch promotes them to.
func Operands(b *lower.Builder, c lower.Call) (x, y lower.Value) {
	return b.Promote(c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1)))
}

// FloatOperand returns a call's first argument as a floating-point tensor.
func FloatOperand(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor(c.Arg(0))
	return b.Const(lower.FloatType(lower.ResultType(x)), x)
}

// OfFloat returns the rule for a function of one tensor that takes integers as float32.
func OfFloat(f Unary) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value { return f(b, FloatOperand(b, c)) }
}

// Formula is OfFloat for a function of several nodes, which is Widened.
func Formula(f Unary) func(*lower.Builder, lower.Call) lower.Value { return OfFloat(Widened(f)) }

// BinaryFormula is Formula for a function of two operands.
func BinaryFormula(f Binary) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, y := c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1))
		t := lower.FloatType(lower.ResultType(x, y))
		return b.Cast(f(b, b.Const(lower.ComputeType(t), x), b.Const(lower.ComputeType(t), y)), t)
	}
}

// OfPromoted returns the rule for a function of two Operands.
func OfPromoted(f Binary) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x, y := Operands(b, c)
		return f(b, x, y)
	}
}
