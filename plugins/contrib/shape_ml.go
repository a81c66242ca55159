package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var mlShapes = slices.Concat(
	ml(shape.LikeInput, "Binarizer", "Imputer", "Normalizer", "Scaler"),
	ml(featureExtractorShape, "ArrayFeatureExtractor"),
	ml(castMapShape, "CastMap"),
	ml(categoryMapperShape, "CategoryMapper"),
	ml(dictVectorizerShape, "DictVectorizer"),
	ml(featureVectorizerShape, "FeatureVectorizer"),
	ml(labelEncoderShape, "LabelEncoder"),
	ml(classifierShape(linearScores), "LinearClassifier"),
	ml(classifierShape(svmScores), "SVMClassifier"),
	ml(classifierShape(func(_ *shape.Node, classes sym.Expr) sym.Expr { return classes }), "TreeEnsembleClassifier"),
	ml(regressorShape("targets"), "LinearRegressor"),
	ml(regressorShape("n_targets"), "TreeEnsemble", "TreeEnsembleRegressor"),
	ml(func(n *shape.Node) { n.Out(0).Set(samples(n), sym.Int(1)) }, "SVMRegressor"),
	ml(oneHotEncoderShape, "OneHotEncoder"),
	ml(zipMapShape, "ZipMap"),
)

func ml(rule shape.Func, ops ...string) []sdk.Rule { return inDomain("ai.onnx.ml", rule, ops...) }

// samples counts the rows of the first input. A vector is one sample.
func samples(n *shape.Node) sym.Expr {
	switch x := n.In(0); {
	case !x.Ranked():
		return n.Fresh()
	case x.Rank() < 2:
		return sym.Int(1)
	default:
		return x.Dim(0)
	}
}

// labels returns the type and length of a list that is either in an attribute of strings or in one of integers.
func labels(n *shape.Node, texts string, ints ...string) (dtype.Type, sym.Expr) {
	t, count := dtype.String, len(n.Texts(texts))
	for _, name := range ints {
		if count == 0 {
			t, count = dtype.Int64, len(n.Ints(name))
		}
	}
	if count == 0 {
		return t, n.Fresh()
	}
	return t, sym.Int(int64(count))
}

func classLabels(n *shape.Node) (dtype.Type, sym.Expr) {
	return labels(n, "classlabels_strings", "classlabels_ints", "classlabels_int64s")
}

// classifierShape gives a label and a row of scores for each sample. scores tells how long that row is.
func classifierShape(scores func(n *shape.Node, classes sym.Expr) sym.Expr) shape.Func {
	return func(n *shape.Node) {
		t, classes := classLabels(n)
		rows := samples(n)
		n.Out(0).SetType(t).Set(rows)
		n.Out(1).Set(rows, scores(n, classes))
	}
}

// linearScores is one for each hyperplane, but a single one between two classes scores both.
func linearScores(n *shape.Node, classes sym.Expr) sym.Expr {
	planes := int64(len(n.Floats("intercepts")))
	switch {
	case planes == 0:
		return n.Fresh()
	case planes == 1 && classes.Is(2):
		return classes
	}
	return sym.Int(planes)
}

// svmScores is one for each pair of classes, unless the model is linear or binary, or gives probabilities.
func svmScores(n *shape.Node, classes sym.Expr) sym.Expr {
	hasVectors := slices.ContainsFunc(n.Ints("vectors_per_class"), func(count int64) bool { return count > 0 })
	if !hasVectors || len(n.Floats("prob_a")) > 0 {
		return classes
	}
	return sym.Max(classes.Mul(classes.AddInt(-1)).DivInt(2), sym.Int(2))
}

func regressorShape(attribute string) shape.Func {
	return func(n *shape.Node) {
		targets := sym.Unknown()
		if count := n.IntOr(attribute, 0); count > 0 {
			targets = sym.Int(count)
		}
		n.Out(0).Set(samples(n), targets)
	}
}

func featureExtractorShape(n *shape.Node) {
	dims := n.In(0).AtLeast(1)
	if len(dims) == 1 {
		dims = []sym.Expr{sym.Int(1), dims[0]}
	}
	dims[len(dims)-1] = sym.Unknown()
	n.Out(0).Set(dims...)
	dims[len(dims)-1] = n.In(1).Count()
	n.Out(0).Set(dims...)
}

func castMapShape(n *shape.Node) {
	length := sym.Unknown()
	if n.Text("map_form") == "SPARSE" {
		length = sym.Int(n.Int("max_map"))
	}
	types := map[string]dtype.Type{"TO_FLOAT": dtype.Float32, "TO_INT64": dtype.Int64, "TO_STRING": dtype.String}
	n.Out(0).SetType(types[n.Text("cast_to")]).Set(sym.Int(1), length)
}

// categoryMapperShape maps strings to integers and integers to strings.
func categoryMapperShape(n *shape.Node) {
	other := map[dtype.Type]dtype.Type{dtype.String: dtype.Int64, dtype.Int64: dtype.String}
	n.Out(0).Like(n.In(0)).SetType(other[n.In(0).Type()])
}

func labelEncoderShape(n *shape.Node) {
	if n.Opset() < 2 {
		categoryMapperShape(n)
		return
	}
	t := dtype.Unknown
	switch {
	case n.HasAttr("values_tensor"):
		t = n.Tensor("values_tensor").Type()
	case len(n.Texts("values_strings")) > 0:
		t = dtype.String
	case len(n.Ints("values_int64s")) > 0:
		t = dtype.Int64
	case len(n.Floats("values_floats")) > 0:
		t = dtype.Float32
	}
	n.Out(0).Like(n.In(0)).SetType(t)
}

func dictVectorizerShape(n *shape.Node) {
	if f := n.In(0).Fact(); f.Kind == fact.KindMap && f.Elem != nil {
		n.Out(0).SetType(f.Elem.Type)
	}
	_, words := labels(n, "string_vocabulary", "int64_vocabulary")
	n.Out(0).Set(sym.Int(1), words)
}

func featureVectorizerShape(n *shape.Node) {
	width := sym.Unknown()
	if widths := n.Ints("inputdimensions"); len(widths) > 0 {
		width = sym.Sum(sym.Ints(widths...)...)
	}
	n.Out(0).Set(samples(n), width)
}

func oneHotEncoderShape(n *shape.Node) {
	_, categories := labels(n, "cats_strings", "cats_int64s")
	n.Out(0).Set(append(n.In(0).Dims(), categories)...)
}

func zipMapShape(n *shape.Node) {
	t, _ := classLabels(n)
	scores := &fact.Fact{Kind: fact.KindMap, Type: t, Elem: fact.Unranked(dtype.Float32)}
	n.Out(0).SetFact(&fact.Fact{Kind: fact.KindSequence, Elem: scores, Length: samples(n)})
}
