package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/einsum"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Sums of products over named axes, as matrix products.
var contractions = []sdk.Rule{
	sdk.Lower("aten::einsum", einsumByMatMul),
	sdk.Lower("aten::tensordot", tensordot),
	sdk.Lower("aten::inner", innerProduct),
	sdk.Lower("aten::bilinear", bilinearForm),
	sdk.Lower("aten::_trilinear", trilinearForm),
}

func einsumByMatMul(b *lower.Builder, c lower.Call) lower.Value {
	terms, output := einsum.Read(b, c)
	return contracted(b, output, terms...)
}

// contracted multiplies the terms, from the left, and sums over the labels that the output lacks.
func contracted(b *lower.Builder, output []int, terms ...einsum.Term) lower.Value {
	result := withoutRepeats(b, terms[0])
	for i, term := range terms[1:] {
		needed := slices.Clone(output)
		for _, later := range terms[i+2:] {
			needed = append(needed, later.Labels...)
		}
		result = contractedPair(b, result, withoutRepeats(b, term), needed)
	}
	return arranged(b, summedExcept(b, result, output), output)
}

// withoutRepeats takes the diagonal wherever a term has a label twice.
func withoutRepeats(b *lower.Builder, t einsum.Term) einsum.Term {
	for j, label := range t.Labels {
		if i := slices.Index(t.Labels, label); i < j {
			rest := slices.Concat(t.Labels[:i], t.Labels[i+1:j], t.Labels[j+1:], []int{label})
			return withoutRepeats(b, einsum.Term{Value: diagonalOf(b, t.Value, []int{i, j}, 0), Labels: rest})
		}
	}
	return t
}

func summedExcept(b *lower.Builder, t einsum.Term, kept []int) einsum.Term {
	var axes, labels []int
	for axis, label := range t.Labels {
		if slices.Contains(kept, label) {
			labels = append(labels, label)
		} else {
			axes = append(axes, axis)
		}
	}
	if len(axes) == 0 {
		return t
	}
	return einsum.Term{Value: b.Call("aten::sum.dim_IntList", t.Value, axes, lower.Named{"dtype": t.Type()}), Labels: labels}
}

// arranged transposes a term to have these labels, which are its own in some order.
func arranged(b *lower.Builder, t einsum.Term, labels []int) lower.Value {
	if len(labels) != len(t.Labels) {
		b.Fail("the result has a label twice, or one that no operand has")
	}
	perm := make([]int, len(labels))
	for i, label := range labels {
		perm[i] = slices.Index(t.Labels, label)
	}
	return b.Transpose(t.Value, perm...)
}

func labelDims(t einsum.Term, labels []int) []sym.Expr {
	dims := make([]sym.Expr, len(labels))
	for i, label := range labels {
		dims[i] = t.Dim(slices.Index(t.Labels, label))
	}
	return dims
}

// contractedPair multiplies two terms as a batch of matrices, summing over the shared labels that are not needed later.
func contractedPair(b *lower.Builder, x, y einsum.Term, needed []int) einsum.Term {
	x, y = summedExcept(b, x, slices.Concat(needed, y.Labels)), summedExcept(b, y, slices.Concat(needed, x.Labels))
	var batch, rows, inner []int
	for _, label := range x.Labels {
		switch {
		case !slices.Contains(y.Labels, label):
			rows = append(rows, label)
		case slices.Contains(needed, label):
			batch = append(batch, label)
		default:
			inner = append(inner, label)
		}
	}
	columns := slices.DeleteFunc(slices.Clone(y.Labels), func(label int) bool { return slices.Contains(x.Labels, label) })

	// A summed axis of 1 broadcasts too, which MatMul does not do.
	innerDims := labelDims(x, inner)
	for i, d := range labelDims(y, inner) {
		innerDims[i] = sym.Broadcast(innerDims[i], d)
	}
	rowDims, columnDims := labelDims(x, rows), labelDims(y, columns)
	matrices := func(t einsum.Term, first, second []int, firstDims, secondDims []sym.Expr) lower.Value {
		full := b.Expand(arranged(b, t, slices.Concat(batch, first, second)), slices.Concat(labelDims(t, batch), firstDims, secondDims)...)
		return b.Reshape(full, append(labelDims(t, batch), sym.Product(firstDims...), sym.Product(secondDims...))...)
	}
	product := multiplyMatrices(b, matrices(x, rows, inner, rowDims, innerDims), matrices(y, inner, columns, innerDims, columnDims))
	dims := slices.Concat(product.Dims()[:len(batch)], rowDims, columnDims)
	return einsum.Term{Value: b.Reshape(product, dims...), Labels: slices.Concat(batch, rows, columns)}
}

func tensordot(b *lower.Builder, c lower.Call) lower.Value {
	x, y := c.Tensor("self"), c.Tensor("other")
	return dotted(b, x, y, c.Axes("dims_self", x.Rank()), c.Axes("dims_other", y.Rank()))
}

func innerProduct(b *lower.Builder, c lower.Call) lower.Value {
	x, y := c.Tensor("self"), c.Tensor("other")
	if x.Rank() == 0 || y.Rank() == 0 {
		return b.Call("aten::mul.Tensor", x, y)
	}
	return dotted(b, x, y, []int{x.Rank() - 1}, []int{y.Rank() - 1})
}

// dotted sums the products of x and y over pairs of axes. The other axes stay, those of x first.
func dotted(b *lower.Builder, x, y lower.Value, ofX, ofY []int) lower.Value {
	if len(ofX) != len(ofY) {
		b.Fail("cannot pair %d axes with %d", len(ofX), len(ofY))
	}
	left, right := lower.Axes(0, x.Rank()), lower.Axes(x.Rank(), x.Rank()+y.Rank())
	for i, axis := range ofY {
		right[axis] = ofX[i]
	}
	output := slices.DeleteFunc(slices.Concat(left, right), func(label int) bool { return slices.Contains(ofX, label) })
	return contracted(b, output, einsum.Term{Value: x, Labels: left}, einsum.Term{Value: y, Labels: right})
}

func bilinearForm(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("input1")
	batch := lower.Axes(1-x.Rank(), 0)
	with := func(label int) []int { return append(slices.Clone(batch), label) }
	y := contracted(b, with('o'), einsum.Term{Value: x, Labels: with('i')},
		einsum.Term{Value: c.Tensor("weight"), Labels: []int{'o', 'i', 'j'}}, einsum.Term{Value: c.Tensor("input2"), Labels: with('j')})
	if c.Has("bias") {
		return b.Add(y, c.Tensor("bias"))
	}
	return y
}

func trilinearForm(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("unroll_dim")
	rank := c.Tensor("i1").Rank() + len(c.Ints("expand1"))
	without := func(name string) []int {
		return slices.DeleteFunc(lower.Axes(0, rank), func(axis int) bool { return slices.Contains(c.Axes(name, rank), axis) })
	}
	var terms []einsum.Term
	for _, n := range []string{"1", "2", "3"} {
		terms = append(terms, einsum.Term{Value: c.Tensor("i" + n), Labels: without("expand" + n)})
	}
	return contracted(b, without("sumdim"), terms...)
}
