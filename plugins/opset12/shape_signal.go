package main

import (
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var signalShapes = append(infer.Each(windowShape, "BlackmanWindow", "HammingWindow", "HannWindow"),
	sdk.Shape("DFT", dftShape),
	sdk.Shape("MelWeightMatrix", melWeightMatrixShape),
	sdk.Shape("STFT", stftShape),
)

// onesidedBins counts the frequencies of a real signal that are not conjugates of others.
func onesidedBins(length sym.Expr) sym.Expr { return length.DivInt(2).AddInt(1) }

func windowShape(n *shape.Node) {
	n.Out(0).SetType(n.Type("output_datatype")).Set(infer.Size(n, n.In(0)))
}

func melWeightMatrixShape(n *shape.Node) {
	n.Out(0).SetType(n.Type("output_datatype")).Set(onesidedBins(infer.Size(n, n.In(1))), infer.Size(n, n.In(0)))
}

func dftShape(n *shape.Node) {
	dims, onesided := n.In(0).AtLeast(2), n.Bool("onesided")
	toReal := onesided && n.Bool("inverse")
	dims[len(dims)-1] = sym.Int(2)
	if toReal {
		dims[len(dims)-1] = sym.Int(1)
	}
	given, known := n.IntOr("axis", -2), true
	if n.Has(2) {
		given, known = n.In(2).Scalar().Const()
	}
	if !known {
		if onesided || n.Has(1) {
			copy(dims, n.FreshDims(len(dims)-1))
		}
		n.Out(0).Set(dims...)
		return
	}
	axis := n.Wrap(given, len(dims))
	switch {
	case axis == len(dims)-1:
		n.Invalid("axis %d holds the real and imaginary parts, and cannot be transformed", given)
	case n.Has(1):
		dims[axis] = infer.Size(n, n.In(1))
	case toReal:
		dims[axis] = dims[axis].AddInt(-1).MulInt(2)
	}
	if onesided && !toReal {
		dims[axis] = onesidedBins(dims[axis])
	}
	n.Out(0).Set(dims...)
}

func stftShape(n *shape.Node) {
	batch, samples := n.In(0).Dim(0), n.In(0).Dim(1)
	length := samples
	if n.Has(3) {
		length = infer.Size(n, n.In(3))
	} else if n.Has(2) {
		length = n.In(2).OfRank(1)[0]
	}
	frames := samples.Sub(length).FloorDiv(infer.Size(n, n.In(1))).AddInt(1)
	if n.Bool("onesided") {
		length = onesidedBins(length)
	}
	n.Out(0).Set(batch, frames, length, sym.Int(2))
}
