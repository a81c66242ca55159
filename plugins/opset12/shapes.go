package main

import "github.com/opdock/opdock/plugins/internal/infer"

var shapeRules = infer.WithTraits(
	containerShapes,
	einsumShapes,
	signalShapes,
	tensorShapes,
)
