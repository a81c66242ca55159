package simplify

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/unique"
	"github.com/opdock/opdock/sdk/sym"
)

// nameConstants settles the clashes between the names of constants: the model's inputs and outputs come first, then the
// weights that are as the model had them. It returns the names that are taken, and the values that have one.
func (p *simplifier) nameConstants() (unique.Names, map[*graph.Value]bool) {
	g, names, named := p.model.Graph, unique.Names{}, map[*graph.Value]bool{}
	for _, v := range slices.Concat(g.Inputs, g.Outputs) {
		names.Reserve(v.Name)
		named[v] = true
	}
	var derived []*graph.Value
	for n := range g.All() {
		for _, v := range n.Inputs {
			if v == nil || v.Data == nil || named[v] {
				continue
			}
			if named[v] = true; v.Name == "" || p.notesOn(v).derived {
				derived = append(derived, v)
			} else if p.FromFile {
				names.Reserve(v.Name) // subgraphs may each have one of that name
			} else {
				v.Name = names.Take(v.Name)
			}
		}
		for _, v := range n.Outputs {
			if p.FromFile && v != nil {
				names.Reserve(v.Name)
			}
		}
	}
	for _, v := range derived {
		v.Name = names.Take(cmp.Or(v.Name, "constant"))
	}
	return names, named
}

// keepNames leaves the names of a file as they are, except where rewriting has put two nodes of one name into one graph.
func (p *simplifier) keepNames() {
	p.nameConstants()
	graphs := []*graph.Graph{p.model.Graph}
	for n := range p.model.Graph.All() {
		for _, sub := range n.Subgraphs {
			graphs = append(graphs, sub.Graph)
		}
	}
	for _, g := range graphs {
		names := make(unique.Names, len(g.Nodes))
		for _, original := range []bool{true, false} {
			for _, n := range g.Nodes {
				if n.Name != "" && (n.Proto != nil) == original {
					n.Name = names.Take(n.Name)
				}
			}
		}
	}
}

// nameAfterModules names each node after its module, and each result after its node.
func (p *simplifier) nameAfterModules() {
	nodes := unique.Names{}
	values, named := p.nameConstants()
	prefixes := map[string]string{"": "/"}
	for n := range p.model.Graph.All() {
		module := ""
		if n.Origin != nil {
			module = n.Origin.Module
		}
		if prefixes[module] == "" {
			prefixes[module] = modulePrefix(module)
		}
		generic := nodes.Take(prefixes[module] + n.Op)
		if n.Name == "" {
			n.Name = generic
		} else {
			n.Name = nodes.Take(n.Name)
		}
		for i, v := range n.Outputs {
			if v != nil && !named[v] {
				// No later name can be the same, since no other node has this one's.
				if v.Name = generic + "_output_" + strconv.Itoa(i); values.Has(v.Name) {
					v.Name = values.Take(v.Name)
				}
			}
		}
		for _, sub := range n.Subgraphs {
			for i, v := range sub.Graph.Inputs {
				v.Name = values.Take(n.Name + "_" + sub.Attr + "_input_" + strconv.Itoa(i))
			}
		}
	}
}

// modulePrefix turns encoder.layer.0.dense into /encoder/layer.0/dense/, which viewers show as nested boxes.
func modulePrefix(module string) string {
	var prefix strings.Builder
	for part := range strings.SplitSeq(module, ".") {
		if prefix.Len() > 0 && strings.Trim(part, "0123456789") == "" {
			prefix.WriteString("." + part)
		} else {
			prefix.WriteString("/" + part)
		}
	}
	return prefix.String() + "/"
}

// nameDims calls the fresh symbols unk0, unk1 and so on, in the order in which they appear.
func nameDims(g *graph.Graph) {
	taken := map[string]bool{}
	for _, v := range g.Inputs {
		for _, x := range v.Fact.Symbols() {
			taken[x.Name] = true
		}
	}
	names, next := map[string]string{}, 0
	rename := func(x sym.Symbol) (sym.Expr, bool) {
		if !x.Fresh() {
			return sym.Expr{}, false
		}
		for ; names[x.Name] == ""; next++ {
			if name := "unk" + strconv.Itoa(next); !taken[name] {
				names[x.Name] = name
			}
		}
		return sym.VarIn(names[x.Name], x.Min, x.Max), true
	}
	renameIn := func(values []*graph.Value) {
		for _, v := range values {
			// Elements are not written, so a symbol that only they hold takes no number.
			if v != nil && v.Fact.Any(sym.Expr.HasFresh) {
				v.Fact = v.Fact.WithoutElements().Map(func(e sym.Expr) sym.Expr { return e.Subst(rename) })
			}
		}
	}
	renameIn(g.Inputs)
	for n := range g.All() {
		renameIn(n.Outputs)
		for _, sub := range n.Subgraphs {
			renameIn(sub.Graph.Inputs)
		}
	}
}
