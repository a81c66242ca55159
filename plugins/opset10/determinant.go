package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
)

var determinants = []sdk.Rule{
	sdk.Lower("aten::det", determinant).Since(11),
	sdk.Lower("aten::linalg_det", determinant).Since(11),
	sdk.Lower("aten::_linalg_det", determinant).Since(11),
}

func determinant(b *lower.Builder, c lower.Call) []lower.Value {
	x, results := c.Tensor(c.Arg(0)), make([]lower.Value, c.Results())
	if c.Wanted(1) || c.Wanted(2) {
		b.Decline("ONNX has no LU factorisation")
	}
	if x.Count().Is(0) {
		results[0] = b.Full(x.Type(), 1, x.Dims()[:x.Rank()-2]...)
	} else {
		results[0] = b.Op("Det", x)
	}
	return results
}
