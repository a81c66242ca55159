package graph

import (
	"path"
	"regexp"
	"strings"
	"sync"
)

// Origin is the place in a PyTorch program that a node comes from.
type Origin struct {
	// Node is the name of the PyTorch node, such as "linear_3".
	Node string
	// Module is the path of the innermost module, such as "encoder.layer.0". It is empty for the root.
	Module string
	// Stack is the recorded stack trace. It is for messages, and stays out of the model.
	Stack string
}

var framePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`File "([^"<]+)", line (\d+)`) })

// Source returns the file name and line of the innermost frame that is not PyTorch's own,
// such as "model.py:88". Failing that it takes the innermost frame, and failing that it is empty.
func (o *Origin) Source() string {
	source, inTorch := "", true
	for _, frame := range framePattern().FindAllStringSubmatch(o.Stack, -1) {
		file := strings.ReplaceAll(frame[1], `\`, "/")
		if torch := strings.Contains("/"+file, "/torch/"); !torch || inTorch {
			source, inTorch = path.Base(file)+":"+frame[2], torch
		}
	}
	return source
}

// String gives the place for a message: "in decoder.warp, at model.py:88".
func (o *Origin) String() string {
	var parts []string
	if o.Module != "" {
		parts = append(parts, "in "+o.Module)
	}
	if source := o.Source(); source != "" {
		parts = append(parts, "at "+source)
	}
	if len(parts) == 0 {
		return "at node " + o.Node
	}
	return strings.Join(parts, ", ")
}
