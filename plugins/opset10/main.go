// Command opset10 is the plugin with the rules that need ONNX opset 10 or 11.
package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
)

func main() {
	sdk.Serve(sdk.Plugin{Name: "opset10", Version: sdk.Version, Rules: slices.Concat(
		pointwise, movement, indexing, uniques, determinants, groupedProducts, resizing, vision,
		quantization, quantizedOperators,
		shapeRules,
	)})
}
