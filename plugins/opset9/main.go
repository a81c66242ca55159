// Command opset9 is the plugin with the rules that need nothing newer than ONNX opset 9.
package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/complexrules"
	"github.com/opdock/opdock/plugins/internal/expand"
	"github.com/opdock/opdock/plugins/internal/fourier"
	"github.com/opdock/opdock/plugins/internal/linalg"
	"github.com/opdock/opdock/plugins/internal/simplify"
	"github.com/opdock/opdock/plugins/internal/store"
	"github.com/opdock/opdock/plugins/internal/workaround"
	"github.com/opdock/opdock/sdk"
)

func main() {
	sdk.Serve(sdk.Plugin{Name: "opset9", Version: sdk.Version, Rules: slices.Concat(
		unaryMath, binaryArithmetic, comparisons, bitwiseLogic, activations, specialFunctions,
		reductions, vectorNorms, secondMoments, cumulatives, calculus, orderStatistics,
		reshapes, transposing, slicing, flipping, strided, joining, splitting, repeating, diagonals, padding,
		indexing, gathering, scattering, masking, searching,
		conversion, factories, progressions, randomness, pythonNumbers,
		linearLayers, integerWeights, products, contractions, distances, fourier.Rules(), linalg.Rules(),
		convolutions, patches, pooling, adaptivePooling, fractionalPooling, normalization, resizing, sampling, vision,
		embeddings, attention, transformers, recurrent, packedSequences, losses, classLosses, gradients,
		control, scriptedControl, symbolicNodes, viewRules, writingRules(), complexrules.Rules(),
		shapeRules,
		simplify.Rules(), workaround.Rules(), expand.Rules(), store.Rules(),
	)})
}
