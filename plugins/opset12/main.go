// Command opset12 is the plugin with the rules that need an ONNX opset from 12 to 17.
package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fourier"
	"github.com/opdock/opdock/plugins/internal/fusion"
	"github.com/opdock/opdock/sdk"
)

func main() {
	sdk.Serve(sdk.Plugin{Name: "opset12", Version: sdk.Version, Rules: slices.Concat(
		activations, dropouts, movement, contractions, normalization, sampling, channelQuantization, fourier.OperatorRules(),
		fusion.NormRules(),
		shapeRules,
	)})
}
