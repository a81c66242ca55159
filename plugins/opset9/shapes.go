package main

import "slices"

var shapeRules = slices.Concat(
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
