// Package layer reads the calls of neural-network layers that several plugins lower, each with the
// operators of its own opsets, and holds what PyTorch defines about them.
package layer

import (
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/schema"
)

// Empty reports whether one of the tensors is known to have no elements.
func Empty(tensors ...lower.Value) bool {
	for _, v := range tensors {
		if v.Count().Is(0) {
			return true
		}
	}
	return false
}

// NeedKernel declines if ONNX Runtime cannot run an operator at the target opset.
func NeedKernel(b *lower.Builder, op string) {
	if b.Has(op) && !schema.HasKernel("", op, b.Opset()) {
		b.Decline("ONNX Runtime cannot run %s at opset %d", op, b.Opset())
	}
}

// ActiveDropout is the cause to give NeedTraining for any kind of dropout.
const ActiveDropout = "dropout is active"

// NeedTraining fails the export unless the user has asked for what a module does in training.
func NeedTraining(b *lower.Builder, cause string) {
	if !b.Training() {
		b.Fail("%s, so every run would give other results; call eval() on the module before capturing it, "+
			"or pass --training (training=True in Python) to keep it", cause)
	}
}
