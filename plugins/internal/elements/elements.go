// Package elements prepares the arguments of PyTorch's gather and scatter operators for ONNX's,
// which take neither scalars nor a source that is larger than the index.
package elements

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Gather reads the arguments of aten::gather and calls gather with tensors of one rank, at least 1.
func Gather(b *lower.Builder, c lower.Call, gather func(x lower.Value, axis int, index lower.Value) lower.Value) lower.Value {
	c.Ignore("sparse_grad")
	x, index := c.Tensor("self"), c.Tensor("index")
	axis := c.Axis("dim", x.Rank())
	if index.Count().Is(0) {
		return b.Full(x.Type(), 0, index.Dims()...)
	}
	return RankedLike(b, gather(Vector(b, x), axis, Vector(b, b.Cast(index, dtype.Int64))), index)
}

// Scatter reads the arguments of aten::scatter or one of its kin and calls scatter with tensors of one rank,
// at least 1, of which index and src have the same dims.
func Scatter(b *lower.Builder, c lower.Call, scatter func(x lower.Value, axis int, index, src lower.Value) lower.Value) lower.Value {
	x, index, src := c.Tensor("self"), Vector(b, b.Cast(c.Tensor("index"), dtype.Int64)), c.Tensor(c.Arg(3))
	axis := c.Axis("dim", x.Rank())
	if index.Count().Is(0) {
		return x
	}
	if src.Rank() == 0 {
		src = b.Full(x.Type(), src, index.Dims()...)
	}
	for i, d := range src.Dims() {
		if d.Eq(index.Dim(i)) != sym.Yes {
			src = Leading(b, src, i, index.Dim(i))
		}
	}
	return RankedLike(b, scatter(Vector(b, x), axis, index, src), x)
}

// Reduce is aten::scatter_reduce by ScatterElements, for the reductions that names maps to ONNX's.
func Reduce(b *lower.Builder, c lower.Call, names map[string]string) lower.Value {
	reduction, ok := names[c.String("reduce")]
	if !ok || !c.Bool("include_self") {
		b.Decline("ScatterElements has no such reduction at opset %d", b.Opset())
	}
	return Scatter(b, c, func(x lower.Value, axis int, index, src lower.Value) lower.Value {
		t := lower.ComputeType(x.Type())
		if t == dtype.Bool {
			t = dtype.Int32
		}
		scatter := func(x, src lower.Value, reduction string) lower.Value {
			return b.Op("ScatterElements", x, index, src, lower.Attrs{"axis": axis, "reduction": reduction})
		}
		data, updates := b.Cast(x, t), b.Cast(src, t)
		result := scatter(data, updates, reduction)
		if t.IsFloat() && !b.Plain() && (reduction == "max" || reduction == "min") {
			// ONNX Runtime's comparison drops a NaN, where PyTorch's keeps it. A sum carries it.
			nans := func(v lower.Value) lower.Value { return b.Where(b.Op("IsNaN", v), v, 0) }
			result = b.Add(result, scatter(nans(data), nans(updates), "add"))
		}
		return b.Cast(result, x.Type())
	})
}

// Vector returns a scalar as a vector of one element, and any other tensor as it is.
func Vector(b *lower.Builder, x lower.Value) lower.Value {
	if x.Rank() > 0 {
		return x
	}
	return b.Reshape(x, sym.Int(1))
}

// Leading returns the first count positions along an axis, which has at least so many.
func Leading(b *lower.Builder, x lower.Value, axis int, count sym.Expr) lower.Value {
	if _, constant := count.Const(); constant {
		return b.Narrow(x, axis, 0, count)
	}
	return b.Gather(x, axis, b.Iota(count)) // its dim is count, where a slice's would be a minimum
}

// RankedLike undoes Vector: it makes x a scalar if the original was one.
func RankedLike(b *lower.Builder, x, original lower.Value) lower.Value {
	if original.Rank() > 0 {
		return x
	}
	return b.Reshape(x)
}
