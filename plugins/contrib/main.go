// Command contrib is the plugin with the rules for com.microsoft, ai.onnx.ml and org.pytorch.aten.
package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/experts"
	"github.com/opdock/opdock/sdk"
)

func main() {
	sdk.Serve(sdk.Plugin{Name: "contrib", Version: sdk.Version, Rules: slices.Concat(
		attention, packing,
		fused,
		layerExpansions, attentionExpansions,
		experts.Fusions(mixtures), storeRules,
		shapeRules,
	)})
}
