package main

import "slices"

var shapeRules = slices.Concat(
	elementwiseShapes,
	layerShapes,
	packingShapes,
	visionShapes,
)
