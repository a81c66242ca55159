package main

import "github.com/opdock/opdock/sdk"

var shapeRules []sdk.Rule
