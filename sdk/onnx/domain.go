// Package onnx owns the ONNX protobuf messages and the helpers that build and read attributes and tensors.
package onnx

//go:generate ../../.venv/bin/python generate.py
//go:generate go run ../internal/protogen .. onnx/onnx.proto

// irStep says that a domain needs an IR version from an opset on.
type irStep struct {
	domain string
	opset  int
	ir     int64
}

// IRVersion is the lowest IR version of a model that imports an opset of a domain.
// For a domain that ONNX does not define it is the first version that has imports.
func IRVersion(domain string, opset int) int64 {
	domain = CanonicalDomain(domain)
	ir := int64(Version_IR_VERSION_2017_11_3)
	for _, step := range &irSteps {
		if step.domain == domain && step.opset <= opset {
			ir = max(ir, step.ir)
		}
	}
	return ir
}

// CanonicalDomain spells the default domain "" and leaves any other as it is.
func CanonicalDomain(domain string) string {
	if domain == "ai.onnx" {
		return ""
	}
	return domain
}
