package complexrules

import (
	"math/bits"
	"slices"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

// maxFactors bounds the complex operands of one product, since each doubles the real products that it takes.
const maxFactors = 6

// products has the operators that are linear in each of several tensors.
func products() []sdk.Rule {
	return slices.Concat(
		rules(multilinear(0, 1), `matmul linalg_matmul mm.default bmm.default mv dot outer ger inner kron tensordot cross linalg_cross
			trapezoid.x trapz.x cumulative_trapezoid.x
			linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution`),
		rules(multilinear(0), "linalg_multi_dot chain_matmul"),
		rules(multilinear(1), "einsum"),
		rules(addmm, "addmm.default addmv baddbmm.default"),
		rules(addr, "addr"),
		rules(addbmm, "addbmm"),
		rules(vdot, "vdot"),
		rules(vecdot, "linalg_vecdot"),
	)
}

// multilinear returns the rule for an operator that is linear in each tensor of the arguments at these positions, and may add a bias.
func multilinear(positions ...int) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		var operands []lower.Value
		for _, position := range positions {
			operands = append(operands, values(c, c.Arg(position))...)
		}
		t, factors, imaginary := lower.ResultType(operands...), make([]cplx.Tensor, len(operands)), 0
		for i, v := range operands {
			if factors[i] = cplx.As(b, t, v); !factors[i].IsReal() {
				imaginary |= 1 << min(i, maxFactors)
			}
		}
		if imaginary == 0 || imaginary >= 1<<maxFactors {
			b.Decline("only its first %d factors may be complex, and one must be", maxFactors)
		}
		var bias, sums [2]lower.Value // the real part and the imaginary one
		if c.Has("bias") {
			z := cplx.As(b, t, c.Tensor("bias"))
			bias = [2]lower.Value{z.Re, z.Im}
		}
		// Each term takes the imaginary part of the factors whose bits are set.
		for term := range imaginary + 1 {
			if term&^imaginary != 0 {
				continue
			}
			args, next := c.Args(), 0
			for _, position := range positions {
				args[c.Arg(position)] = mapArgument(args[c.Arg(position)], func(lower.Value) lower.Value {
					next++
					return []lower.Value{factors[next-1].Re, factors[next-1].Im}[term>>(next-1)&1]
				})
			}
			power := bits.OnesCount(uint(term)) // of i
			side := power % 2
			if c.Has("bias") {
				args["bias"], bias[side] = bias[side], lower.Value{}
			}
			if product := b.Call(operator(c), args); sums[side].IsNone() {
				sums[side] = product
			} else {
				sums[side] = b.Op([]string{"Add", "Sub"}[power/2%2], sums[side], product)
			}
		}
		return b.Complex(sums[0], sums[1])
	}
}

// plusScaled returns beta times self plus alpha times a product.
func plusScaled(b *lower.Builder, c lower.Call, product lower.Value) lower.Value {
	sum := scaled(b, c, "alpha", cplx.Of(b, product))
	if addend := cplx.As(b, product.Type(), c.Tensor("self")); !c.Tensor("beta").Is(0) {
		sum = sum.Add(scaled(b, c, "beta", addend))
	}
	return sum.Complex().Value()
}

// scaled returns z times the number in an argument, if the call has it.
func scaled(b *lower.Builder, c lower.Call, name string, z cplx.Tensor) cplx.Tensor {
	if !c.Has(name) || c.Tensor(name).Is(1) {
		return z
	}
	return z.Mul(cplx.As(b, z.Re.Type(), c.Tensor(name)))
}

func addmm(b *lower.Builder, c lower.Call) lower.Value {
	return plusScaled(b, c, b.Call("aten::matmul", c.Tensor(c.Arg(1)), c.Tensor(c.Arg(2))))
}

// addr promotes its three tensors, whereas the other sums of products take one type.
func addr(b *lower.Builder, c lower.Call) lower.Value {
	x, y := c.Tensor("vec1"), c.Tensor("vec2")
	t := lower.ResultType(c.Tensor("self"), x, y)
	return plusScaled(b, c, b.Call("aten::outer", cplx.As(b, t, x).Value(), cplx.As(b, t, y).Value()))
}

func addbmm(b *lower.Builder, c lower.Call) lower.Value {
	return plusScaled(b, c, b.Call("aten::tensordot", c.Tensor("batch1"), c.Tensor("batch2"), []int{0, 2}, []int{0, 1}))
}

func vdot(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call("aten::dot", first(b, c).Conj().Value(), c.Tensor("other"))
}

func vecdot(b *lower.Builder, c lower.Call) lower.Value {
	x, y := operands(b, c)
	return b.Call("aten::sum.dim_IntList", x.Conj().Mul(y).Value(), []int{c.Int("dim")})
}
