package main

import "github.com/opdock/opdock/plugins/internal/infer"

var shapeRules = infer.WithTraits(
	elementwiseShapes,
	layerShapes,
	packingShapes,
	visionShapes,
)
