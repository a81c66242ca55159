package pt2

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// tree is how the arguments or the results of a program were nested in Python.
type tree struct {
	Type     string          `json:"type"` // empty for a leaf
	Context  json.RawMessage `json:"context"`
	Children []*tree         `json:"children_spec"`
}

// step leads from a container to one of its children.
type step struct {
	text  string
	named bool
}

// leafPaths gives the way to each leaf of a serialized tree, in order. It gives none if it cannot read it:
// the tree only improves names.
func leafPaths(serialized string, tupleFields map[string][]string) [][]step {
	root := &tree{}
	if json.Unmarshal([]byte(serialized), &[]any{new(int), root}) != nil {
		return nil
	}
	var paths [][]step
	var walk func(t *tree, path []step)
	walk = func(t *tree, path []step) {
		if t == nil || t.Type == "" || len(path) > maxNesting {
			paths = append(paths, slices.Clone(path))
			return
		}
		keys := t.keys(tupleFields)
		for i, child := range t.Children {
			next := step{text: strconv.Itoa(i)}
			if len(keys) == len(t.Children) {
				_, next.named = keys[i].(string)
				next.text = fmt.Sprint(keys[i])
			}
			walk(child, append(path, next))
		}
	}
	walk(root, nil)
	return paths
}

// keys gives the keys of a dictionary or of a class like one, or the fields of a named tuple or a dataclass.
func (t *tree) keys(tupleFields map[string][]string) (keys []any) {
	var context any
	if json.Unmarshal(t.Context, &context) != nil {
		return nil
	}
	if text, ok := context.(string); ok {
		for _, field := range tupleFields[text] {
			keys = append(keys, field)
		}
		if keys != nil || json.Unmarshal([]byte(text), &context) != nil {
			return keys
		}
	}
	if fields, ok := context.(map[string]any); ok { // a defaultdict
		context = fields["dict_context"]
	}
	keys, _ = context.([]any)
	if len(keys) > 0 {
		if fields, ok := keys[0].([]any); ok { // a dataclass: the fields that are set, then the others
			return fields
		}
	}
	return keys
}

func joinSteps(path []step) string {
	texts := make([]string, len(path))
	for i, s := range path {
		texts[i] = s.text
	}
	return strings.Join(texts, "_")
}

// outputKey names a result by its path from the first key on. It is empty if the path has no key.
func outputKey(path []step) string {
	first := slices.IndexFunc(path, func(s step) bool { return s.named })
	if first < 0 {
		return ""
	}
	return joinSteps(path[first:])
}
