package main

import "github.com/opdock/opdock/plugins/internal/infer"

var shapeRules = infer.WithTraits(
	activationShapes,
	controlShapes,
	creationShapes,
	elementwiseShapes,
	indexingShapes,
	layerShapes,
	movementShapes,
	reductionShapes,
	reshapeShapes,
	sliceShapes,
)
