package quantize

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// gridOf reads the grid of a call whose first arguments are a tensor, a scale and a zero point.
// An axis makes it per channel, and quant_min and quant_max narrow it.
func gridOf(b *lower.Builder, c lower.Call, storage dtype.Type) (x lower.Value, g Grid) {
	x, scale, zero := c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1)), c.Tensor(c.Arg(2))
	if c.Has("axis") {
		g = perChannel(b, scale, zero, c.Axis("axis", x.Rank()), storage)
	} else {
		g = perTensor(b, scale, zero, storage)
	}
	if c.Has("quant_min") {
		g = g.Within(c.Int("quant_min"), c.Int("quant_max"))
	}
	return x, g
}

// ToGrid is the rule for an operator that makes a quantized tensor from real numbers.
func ToGrid(b *lower.Builder, c lower.Call) lower.Value {
	x, g := gridOf(b, c, c.Type("dtype", dtype.Uint8))
	return g.Round(b, x)
}

// ToIntegers is the rule for an operator that gives the integers themselves.
func ToIntegers(b *lower.Builder, c lower.Call) lower.Value {
	x, g := gridOf(b, c, c.Type("dtype", dtype.Uint8))
	return g.Quantize(b, x)
}

// FromIntegers is the rule for an operator that reads a tensor of integers as points of a grid.
func FromIntegers(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("dtype", "quant_min", "quant_max") // they only describe the input
	stored := c.Tensor(c.Arg(0)).Type()
	q, g := gridOf(b, c, stored)
	return b.Cast(g.Dequantize(b, q), c.Type("out_dtype", dtype.Float32))
}

// Fake is the rule for an operator that rounds a float tensor to a grid, and keeps its type.
func Fake(b *lower.Builder, c lower.Call) []lower.Value {
	if c.Wanted(1) {
		b.Decline("its mask is read, which only a backward pass needs")
	}
	x, g := gridOf(b, c, storageFor(c.Int("quant_min"), c.Int("quant_max")))
	results := make([]lower.Value, c.Results())
	results[0] = b.Cast(g.Round(b, x), x.Type())
	if c.Has("fake_quant_enabled") {
		results[0] = b.Where(b.GreaterEq(b.Reshape(c.Tensor("fake_quant_enabled")), 1), results[0], x)
	}
	return results
}
