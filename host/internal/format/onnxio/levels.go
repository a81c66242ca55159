package onnxio

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/unique"
	"github.com/opdock/opdock/sdk/onnx"
)

// In a graph.Model values are linked by pointer and constants belong to no graph. A file links values by name and
// stores each constant in one graph. This file decides on those names and graphs.

// level is one graph of the model that is being written.
type level struct {
	*graph.Graph
	outer     *level
	depth     int
	inner     []*level
	constants []*graph.Value
	names     map[string]*graph.Value
}

func (l *level) common(other *level) *level {
	for l != other {
		if l.depth < other.depth {
			l, other = other, l
		}
		l = l.outer
	}
	return l
}

// survey finds the graphs, the domains and the constants that a model uses, and gives each constant its graph.
func (b *builder) survey(main *graph.Graph) {
	var constants []*graph.Value
	readers := map[*graph.Value]*level{} // the innermost graph that holds all of a constant's readers
	inputs := map[*graph.Value]bool{}
	read := func(l *level, values []*graph.Value) {
		for _, v := range values {
			if v == nil || v.Data == nil && (v.Source == nil || v.Source.Graph == nil || inputs[v]) {
				continue
			}
			if readers[v] == nil {
				constants, readers[v] = append(constants, v), l
			}
			readers[v] = readers[v].common(l)
		}
	}
	var visit func(l *level)
	visit = func(l *level) {
		b.levels[l.Graph] = l
		for _, v := range l.Inputs {
			inputs[v] = true
		}
		for _, n := range l.Nodes {
			b.nodes++
			b.domains[n.Domain] = true
			if len(n.Metadata) > 0 && b.fromScratch {
				b.ir = max(b.ir, irNodeMetadata)
			}
			read(l, n.Inputs)
			for _, sub := range n.Subgraphs {
				inner := &level{Graph: sub.Graph, outer: l, depth: l.depth + 1}
				l.inner = append(l.inner, inner)
				visit(inner)
			}
		}
		read(l, l.Outputs)
	}
	b.main = &level{Graph: main}
	visit(b.main)
	read(b.main, b.file.pinned)
	for _, v := range constants {
		home := readers[v]
		for home.outer != nil && !home.stores(v) {
			home = home.outer
		}
		home.constants = append(home.constants, v)
		if v.Data != nil && (v.Source == nil || v.Source.Tensor.Type() != v.Data.Type()) {
			b.ir = max(b.ir, irOfType(v.Data.Type()))
		}
		if b.fromScratch {
			b.ir = max(b.ir, irHiddenInitializers)
		}
	}
}

// stores reports whether a subgraph stores a constant that only it reads. A subgraph must define its own outputs.
func (l *level) stores(v *graph.Value) bool {
	return v.Source != nil && l.Proto != nil && v.Source.Graph == l.Proto || slices.Contains(l.Outputs, v)
}

// name gives every value a name that no other in its graph or in an enclosing one has.
func (b *builder) name() error {
	var unnamed []*graph.Value
	var visit func(l *level)
	visit = func(l *level) {
		l.names = make(map[string]*graph.Value, len(l.Inputs)+len(l.constants)+len(l.Nodes))
		claim := func(values []*graph.Value) {
			for _, v := range values {
				if v == nil {
					continue
				}
				if owner := l.owner(v.Name); v.Name == "" || owner != nil && owner != v {
					unnamed = append(unnamed, v)
				} else if owner == nil {
					l.names[v.Name] = v
				}
			}
		}
		claim(l.Inputs)
		if l.outer == nil {
			claim(l.Outputs)
			if len(unnamed) > 0 {
				b.err = fmt.Errorf("the model's input or output %q has no name of its own; this is a bug in opdock", unnamed[0].Name)
			}
		}
		claim(l.constants)
		for _, n := range l.Nodes {
			claim(n.Outputs)
		}
		for _, inner := range l.inner {
			visit(inner)
		}
	}
	if visit(b.main); len(unnamed) == 0 {
		return b.err
	}
	taken := unique.Names{}
	for _, l := range b.levels {
		for name := range l.names {
			taken.Reserve(name)
		}
	}
	for _, v := range unnamed {
		v.Name = taken.Take(cmp.Or(v.Name, "value"))
	}
	return b.err
}

func (l *level) owner(name string) *graph.Value {
	for ; l != nil; l = l.outer {
		if v := l.names[name]; v != nil {
			return v
		}
	}
	return nil
}

// pinnedIn lists the constants of the main graph that something other than a node refers to by name.
func pinnedIn(p *onnx.ModelProto, s *Scope) (pinned []*graph.Value) {
	var names []string
	for _, annotation := range p.Graph.QuantizationAnnotation {
		for _, parameter := range annotation.QuantParameterTensorNames {
			names = append(names, parameter.GetValue())
		}
	}
	if len(p.TrainingInfo) > 0 {
		for _, t := range p.Graph.Initializer {
			names = append(names, t.GetName())
		}
	}
	for _, name := range names {
		if v := s.Lookup(name); v != nil && v.Source != nil && v.Source.Graph != nil {
			pinned = append(pinned, v)
		}
	}
	return pinned
}
