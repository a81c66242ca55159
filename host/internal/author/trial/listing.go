package trial

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/author/calltext"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
)

// Value is a result of the call or an output of a node.
type Value struct {
	Name string `json:"name"`
	// Type gives the element type, the dims and any known elements: "f32[B,3]", "i64[2]=[B,3]".
	Type string `json:"type"`
}

// Node is an ONNX node as it would be written to a file.
type Node struct {
	Op string `json:"op"`
	// Inputs holds names, None for an absent input, and constants spelled out.
	Inputs []string `json:"inputs"`
	// Attributes holds "name=value".
	Attributes []string   `json:"attributes,omitempty"`
	Outputs    []Value    `json:"outputs"`
	Subgraphs  []Subgraph `json:"subgraphs,omitempty"`
}

// Subgraph is an attribute that holds a graph.
type Subgraph struct {
	Attribute string   `json:"attribute"`
	Inputs    []Value  `json:"inputs"`
	Nodes     []Node   `json:"nodes"`
	Outputs   []string `json:"outputs"`
}

// shortenNames numbers the values between the call's inputs and its results.
func shortenNames(g *graph.Graph) {
	count := 0
	for n := range g.All() {
		values := slices.Clone(n.Outputs)
		for _, sub := range n.Subgraphs {
			values = append(values, sub.Graph.Inputs...)
		}
		for _, v := range values {
			if v != nil && !slices.Contains(g.Outputs, v) {
				v.Name = "%" + strconv.Itoa(count)
				count++
			}
		}
	}
}

func describeValues(values []*graph.Value) []Value {
	described := make([]Value, len(values))
	for i, v := range values {
		if described[i] = (Value{Name: "None", Type: "?"}); v != nil {
			described[i] = Value{Name: v.Name, Type: calltext.FormatFact(v.Fact)}
		}
	}
	return described
}

func describeNodes(g *graph.Graph) (nodes []Node, err error) {
	nodes = make([]Node, len(g.Nodes))
	for i, n := range g.Nodes {
		node := Node{Op: n.QualifiedOp(), Outputs: describeValues(n.Outputs)}
		if node.Inputs, err = describeUses(n.Inputs); err != nil {
			return nil, err
		}
		for _, attr := range n.Attrs {
			node.Attributes = append(node.Attributes, attr.GetName()+"="+formatAttribute(attr))
		}
		for _, sub := range n.Subgraphs {
			body := Subgraph{Attribute: sub.Attr, Inputs: describeValues(sub.Graph.Inputs)}
			if body.Nodes, err = describeNodes(sub.Graph); err != nil {
				return nil, err
			}
			if body.Outputs, err = describeUses(sub.Graph.Outputs); err != nil {
				return nil, err
			}
			node.Subgraphs = append(node.Subgraphs, body)
		}
		nodes[i] = node
	}
	return nodes, nil
}

func describeUses(values []*graph.Value) ([]string, error) {
	texts := make([]string, len(values))
	for i, v := range values {
		switch {
		case v == nil:
			texts[i] = "None"
		case v.Data == nil:
			texts[i] = v.Name
		default:
			tensor, err := v.Data.Proto()
			if err != nil {
				return nil, err
			}
			texts[i] = formatTensor(tensor)
		}
	}
	return texts, nil
}

// formatTensor gives a digest in place of many elements, so that listings differ whenever the nodes do.
func formatTensor(t *onnx.TensorProto) string {
	f := fact.OfTensor(t)
	if raw, _ := t.Raw(); len(raw) > 0 && len(f.Ints)+len(f.Reals) == 0 {
		digest := sha256.Sum256(raw)
		return fmt.Sprintf("%s#%x", f, digest[:4])
	}
	return calltext.FormatFact(f)
}

func formatAttribute(a *onnx.AttributeProto) string {
	switch a.GetType() {
	case onnx.AttributeProto_INT:
		return strconv.FormatInt(a.GetI(), 10)
	case onnx.AttributeProto_FLOAT:
		return fmt.Sprint(a.GetF())
	case onnx.AttributeProto_STRING:
		return strconv.Quote(string(a.GetS()))
	case onnx.AttributeProto_INTS:
		return formatList("%d", a.GetInts())
	case onnx.AttributeProto_FLOATS:
		return formatList("%v", a.GetFloats())
	case onnx.AttributeProto_STRINGS:
		return formatList("%q", a.GetStrings())
	case onnx.AttributeProto_TENSOR:
		return formatTensor(a.GetT())
	}
	return a.GetType().String()
}

func formatList[T any](format string, items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprintf(format, item)
	}
	return "[" + strings.Join(texts, ",") + "]"
}

// Lines gives the result as people read it. The names in it are not yet safe for a terminal.
func (r *Result) Lines() []string {
	lines := []string{fmt.Sprintf("no rule was asked at opset %d, since the call has no effect", r.Opset)}
	if r.Graph {
		lines = r.rewriteLines()
	} else if r.Rule != "" {
		lines[0] = fmt.Sprintf("rule %s of plugin %s, at opset %d", r.Rule, r.Plugin, r.Opset)
	}
	lines = appendNodes(lines, r.Nodes, "  ")
	for _, v := range r.Results {
		lines = append(lines, v.Name+": "+v.Type)
	}
	for _, guard := range r.Guards {
		lines = append(lines, "guard: "+guard)
	}
	return lines
}

func (r *Result) rewriteLines() (lines []string) {
	for _, w := range r.Rewrites {
		what := "declined: " + w.Declined
		if w.Applied == 1 {
			what = "applied"
		} else if w.Applied > 1 {
			what = fmt.Sprintf("applied %d times", w.Applied)
		}
		lines = append(lines, fmt.Sprintf("rule %s of plugin %s %s", w.Rule, w.Plugin, what))
	}
	if len(lines) == 0 {
		lines = append(lines, "no rule's pattern matches")
	}
	return append(lines, fmt.Sprintf("the nodes at opset %d:", r.Opset))
}

func appendNodes(lines []string, nodes []Node, indent string) []string {
	for _, n := range nodes {
		arguments := strings.Join(slices.Concat(n.Inputs, n.Attributes), ", ")
		lines = append(lines, fmt.Sprintf("%s%s = %s(%s)", indent, formatValues(n.Outputs), n.Op, arguments))
		for _, sub := range n.Subgraphs {
			lines = append(lines, fmt.Sprintf("%s  %s(%s) returns %s", indent, sub.Attribute, formatValues(sub.Inputs), strings.Join(sub.Outputs, ", ")))
			lines = appendNodes(lines, sub.Nodes, indent+"    ")
		}
	}
	return lines
}

func formatValues(values []Value) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = v.Name + ": " + v.Type
	}
	return strings.Join(texts, ", ")
}
