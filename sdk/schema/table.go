// Package schema owns what is declared about operators: ONNX's schemas at every opset, the types that
// ONNX Runtime's CPU kernels accept, and PyTorch's signatures.
//
// The tables are sorted text, searched in place and parsed an operator at a time, so they cost nothing
// at start-up. Every function is safe for concurrent use. Schemas are shared: do not modify them.
package schema

//go:generate ../../.venv/bin/python generate.py

import (
	"iter"
	"sort"
	"strings"
)

// table is lines in byte order, each ended by a newline.
type table string

// withPrefix yields the lines that start with prefix, without their newlines.
func (t table) withPrefix(prefix string) iter.Seq[string] {
	return func(yield func(string) bool) {
		text := string(t)
		first := sort.Search(len(text), func(i int) bool {
			return text[strings.LastIndexByte(text[:i], '\n')+1:] >= prefix
		})
		for line := range strings.Lines(text[first:]) {
			line = strings.TrimSuffix(line, "\n")
			if !strings.HasPrefix(line, prefix) || !yield(line) {
				return
			}
		}
	}
}
