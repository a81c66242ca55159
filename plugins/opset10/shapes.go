package main

import "slices"

var shapeRules = slices.Concat(
	elementwiseShapes,
	quantizedShapes,
	sequenceShapes,
	tensorShapes,
	visionShapes,
)
