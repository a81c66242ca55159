package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var creationShapes = []sdk.Rule{
	sdk.Shape("Constant", constantShape),
	sdk.Shape("ConstantOfShape", constantOfShapeShape),
	sdk.Shape("EyeLike", infer.LikeInputAs("dtype")),
	sdk.Shape("Multinomial", multinomialShape),
	sdk.Shape("OneHot", oneHotShape),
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
		out.SetFact(fact.Vector(sym.Ints(n.Ints("value_ints")...)...))
	case n.HasAttr("value_float"):
		out.SetType(dtype.Float32).Set().SetReals(fact.Real{Value: n.Float("value_float")})
	case n.HasAttr("value_floats"):
		values := n.Floats("value_floats")
		vector(dtype.Float32, len(values)).SetReals(fold.Numbers(values)...)
	case n.HasAttr("value_string"):
		out.SetType(dtype.String).Set()
	case n.HasAttr("value_strings"):
		vector(dtype.String, len(n.Texts("value_strings")))
	case n.HasAttr("sparse_value"):
		sparse := n.Attr("sparse_value", onnx.AttributeProto_SPARSE_TENSOR).GetSparseTensor()
		out.SetType(sparse.GetValues().Type()).Set(sym.Ints(sparse.GetDims()...)...)
	default:
		out.SetFact(fact.OfTensor(n.Tensor("value")))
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
	_, count, _ := fold.Small(dims)
	out.Set(dims...).SetInts(slices.Repeat(value.Ints, count)...)
	out.SetReals(slices.Repeat(value.Reals, count)...)
	out.SetNoZeros(fold.NoZeros(value))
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
