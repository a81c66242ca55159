package main

import "slices"

var shapeRules = slices.Concat(
	containerShapes,
	einsumShapes,
	signalShapes,
	tensorShapes,
)
