package main

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/plugins/internal/einsum"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var contractions = []sdk.Rule{
	sdk.Lower("aten::einsum", einsumNode).Since(12).Example(`aten::einsum("bij,bjk->bik", [a: f32[B,2,3], b: f32[B,3,4]])`),
}

func einsumNode(b *lower.Builder, c lower.Call) lower.Value {
	terms, output := einsum.Read(b, c)
	// ONNX promises only lower-case letters, and no broadcasting of an axis that has a letter.
	var labels []int
	var dims []sym.Expr
	letters := func(of []int) string {
		text := make([]byte, len(of))
		for i, label := range of {
			text[i] = byte('a' + slices.Index(labels, label))
		}
		return string(text)
	}
	var subscripts []string
	var args []any
	for _, term := range terms {
		for axis, label := range term.Labels {
			if at := slices.Index(labels, label); at < 0 {
				labels, dims = append(labels, label), append(dims, term.Dim(axis))
			} else if dims[at].Eq(term.Dim(axis)) != sym.Yes {
				b.Decline("Einsum does not broadcast")
			}
		}
		if term.Rank() == 0 || term.Count().Is(0) || len(labels) > 26 {
			b.Decline("Einsum takes no scalars, no empty tensors and at most 26 labels")
		}
		if b.MaxRank() > 0 && max(term.Rank(), len(output)) > b.MaxRank() {
			b.Decline("it has more axes than the target")
		}
		subscripts, args = append(subscripts, letters(term.Labels)), append(args, term.Value)
	}
	return b.Op("Einsum", append(args, lower.Attrs{"equation": strings.Join(subscripts, ",") + "->" + letters(output)})...)
}
