// Command opset9 is the plugin with the rules that need nothing newer than ONNX opset 9.
package main

import (
	"slices"

	"github.com/opdock/opdock/sdk"
)

func main() {
	sdk.Serve(sdk.Plugin{Name: "opset9", Version: sdk.Version, Rules: slices.Concat(
		shapeRules,
		viewRules,
		writingRules(),
		linearLayers,
		convolutions,
		pooling,
		adaptivePooling,
		normalization,
		resizing,
		attention,
		embeddings,
		unaryMath,
		binaryArithmetic,
		comparisons,
		bitwiseLogic,
		activations,
		reductions,
		vectorNorms,
		cumulatives,
		calculus,
		secondMoments,
		orderStatistics,
		specialFunctions,
		reshapes, transposing, slicing, strided, joining, splitting, repeating, diagonals, padding,
		conversion, factories, progressions, randomness, pythonNumbers,
		sampling,
		vision,
		patches,
		transformers,
		recurrent,
		indexing, gathering, scattering, masking, searching, control, symbolicNodes,
		contractions, products, distances, losses, classLosses, fourier,
	)})
}
