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
