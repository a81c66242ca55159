package main

import "github.com/opdock/opdock/plugins/internal/infer"

var shapeRules = infer.WithTraits(
	elementwiseShapes,
	indexingShapes,
	quantizedShapes,
	sequenceShapes,
	tensorShapes,
	visionShapes,
)
