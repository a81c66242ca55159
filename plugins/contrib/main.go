// Command contrib is the plugin with the rules for com.microsoft, ai.onnx.ml and org.pytorch.aten.
package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/experts"
	"github.com/opdock/opdock/sdk"
)

// The settings that allow ONNX Runtime's own operators. fuse has those that are faster on a CPU, and the others add to it.
const (
	fuse          = "fuse"
	skipLayerNorm = "skip_layer_norm"
	mixtures      = "experts"
)

func main() {
	sdk.Serve(sdk.Plugin{Name: "contrib", Version: sdk.Version, Rules: slices.Concat(
		attention, packing,
		gelus, norms,
		layerExpansions, attentionExpansions,
		experts.Fusions(mixtures), storeRules,
		shapeRules,
	)})
}
