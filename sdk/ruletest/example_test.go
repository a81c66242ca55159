package ruletest_test

import (
	"fmt"
	"log"

	"github.com/opdock/opdock/sdk/ruletest"
)

// A test calls Run with the same rows, and needs no loop.
func Example() {
	failures, err := ruletest.Check("testdata/halve", []ruletest.Case{
		{Call: "demo::halve(x: f32[B,3])", Opset: 11, Want: "f32[B,3]", Ops: "Mul"},
		{Call: "demo::forgetful(x: f32[3])", Err: `neither reads nor ignores the argument "scale"`},
		{Call: "demo::halve(x: f16[B,3])", Want: "f32[B,3]"},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, failure := range failures {
		fmt.Println(failure)
	}
	// Output:
	// <nil>
	// <nil>
	// demo::halve(x: f16[B,3])
	// results: got "f16[B,3]", want "f32[B,3]"
}
