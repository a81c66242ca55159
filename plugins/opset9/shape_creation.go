package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var creationShapes = []sdk.Rule{
	sdk.Shape("Constant", constantShape),
	sdk.Shape("ConstantOfShape", constantOfShapeShape),
	sdk.Shape("EyeLike", fold.With(infer.LikeInputAs("dtype"), eyeValue)),
	sdk.Shape("Multinomial", multinomialShape),
	sdk.Shape("OneHot", fold.With(oneHotShape, oneHotValue)),
	sdk.Shape("RandomNormal", randomShape),
	sdk.Shape("RandomUniform", randomShape),
	sdk.Shape("RandomNormalLike", infer.LikeInputAs("dtype")),
	sdk.Shape("RandomUniformLike", infer.LikeInputAs("dtype")),
	sdk.Shape("Shape", shapeShape),
	sdk.Shape("Size", sizeShape),
	sdk.Shape("TfIdfVectorizer", tfIdfShape),
}

func constantShape(n *shape.Node) {
	out := n.Out(0)
	vector := func(t dtype.Type, count int) shape.Output { return out.SetType(t).Set(sym.Int(int64(count))) }
	switch {
	case n.HasAttr("value_int"):
		out.SetFact(fact.Scalar(sym.Int(n.Int("value_int"))))
	case n.HasAttr("value_ints"):
		values := n.Ints("value_ints")
		vector(dtype.Int64, len(values)).SetMoved(func() *shape.Value { return fold.Ints(values, int64(len(values))) })
	case n.HasAttr("value_float"):
		out.SetType(dtype.Float32).Set().SetReals(fact.Real{Value: n.Float("value_float")})
	case n.HasAttr("value_floats"):
		values := n.Floats("value_floats")
		vector(dtype.Float32, len(values)).SetMoved(func() *shape.Value {
			return shape.Literal(onnx.FloatTensor(dtype.Float32, []int64{int64(len(values))}, values))
		})
	case n.HasAttr("value_string"):
		out.SetType(dtype.String).Set()
	case n.HasAttr("value_strings"):
		vector(dtype.String, len(n.Texts("value_strings")))
	case n.HasAttr("sparse_value"):
		sparse := n.Attr("sparse_value", onnx.AttributeProto_SPARSE_TENSOR).GetSparseTensor()
		out.SetType(sparse.GetValues().Type()).Set(sym.Ints(sparse.GetDims()...)...)
	default:
		out.SetFact(fact.OfTensor(n.Tensor("value")))
		out.SetValue(func() *shape.Value { return n.TensorValue("value") })
	}
}

func constantOfShapeShape(n *shape.Node) {
	value := &fact.Fact{Type: dtype.Float32, Reals: []fact.Real{{}}}
	if n.HasAttr("value") {
		value = fact.OfTensor(n.Tensor("value"))
		if count, _ := value.Count(); count != 1 {
			n.Invalid("the attribute value has %d elements, and must have one", count)
		}
	}
	out := n.Out(0).SetType(value.Type)
	dims := infer.Sizes(n, n.In(0))
	out.Set(dims...).SetMoved(func() *shape.Value {
		if !n.HasAttr("value") {
			return shape.Scalar(dtype.Float32, 0).Broadcast(n.Numbers(dims...)...)
		}
		return n.TensorValue("value").Reshape().Broadcast(n.Numbers(dims...)...)
	})
	out.SetNoZeros(fold.NoZeros(value))
}

func eyeValue(n *shape.Node) *shape.Value {
	n.In(0).OfRank(2)
	return shape.Map(element.Equal, n.Out(0).Type(), fold.Diagonals(n), fold.Ints([]int64{n.Int("k")}))
}

func multinomialShape(n *shape.Node) {
	n.Out(0).SetType(n.Type("dtype")).Set(n.In(0).OfRank(2)[0], sym.Int(n.Int("sample_size")))
}

func oneHotShape(n *shape.Node) {
	dims, depth := n.In(0).Dims(), onlyInt(n.In(1).Fact())
	if reals := n.In(1).Fact().Reals; len(reals) == 1 {
		depth = fold.Truncate(reals[0])
	}
	n.Out(0).Set(slices.Insert(dims, n.Axis("axis", len(dims)+1), depth)...)
}

func oneHotValue(n *shape.Node) *shape.Value {
	dims := n.Numbers(n.Out(0).Dims()...)
	axis, indices, values := n.Axis("axis", len(dims)), n.In(0).Value(), n.In(2).Value().Reshape(2)
	indices = indices.Reshape(slices.Insert(indices.Dims(), axis, 1)...)
	// ONNX truncates an index that is not whole, and ONNX Runtime finds no place for it.
	whole := indices.Cast(dtype.Int64)
	whole = whole.Map(element.Given, fold.Test(element.Equal, whole, indices))
	wrapped := fold.Choose(isNegative(whole), whole.Map(element.Add, fold.Ints(dims[axis:axis+1])), whole)
	return fold.Choose(fold.Test(element.Equal, wrapped, fold.Iota(n, dims, axis)), values.Slice(0, 1, 1, 1), values.Slice(0, 0, 1, 1))
}

func randomShape(n *shape.Node) {
	n.Out(0).SetType(n.Type("dtype")).Set(sym.Ints(n.Ints("shape")...)...)
}

func shapeShape(n *shape.Node) {
	n.Out(0).Set(sym.Unknown())
	dims := n.In(0).Dims()
	rank := int64(len(dims))
	clamp := func(axis int64) int64 {
		if axis < 0 {
			axis += rank
		}
		return min(max(axis, 0), rank)
	}
	start, end := clamp(n.IntOr("start", 0)), clamp(n.IntOr("end", rank))
	n.Out(0).SetFact(fact.Vector(dims[start:max(start, end)]...))
}

func sizeShape(n *shape.Node) {
	out := n.Out(0).Set()
	out.SetInts(n.In(0).Count())
}

func tfIdfShape(n *shape.Node) {
	indexes := n.Ints("ngram_indexes")
	if len(indexes) == 0 {
		n.Invalid("attribute \"ngram_indexes\" is missing")
	}
	dims := n.In(0).Dims()
	n.Out(0).Set(append(dims[:max(len(dims)-1, 0)], sym.Int(slices.Max(indexes)).AddInt(1))...)
}
