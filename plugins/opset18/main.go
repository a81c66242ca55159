// Command opset18 is the plugin with the rules that need ONNX opset 18 or later.
package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fusion"
	"github.com/opdock/opdock/sdk"
)

func main() {
	sdk.Serve(sdk.Plugin{Name: "opset18", Version: sdk.Version, Rules: slices.Concat(
		pointwise, movement, normalization, vision, attention, onnxOperators,
		fusion.GeluRules(),
		shapeRules,
	)})
}
