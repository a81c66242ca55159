package tidy

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/unique"
	"github.com/opdock/opdock/sdk/sym"
)

// nameValues names each node after its module, and each result after its node. Where names clash, the
// model's inputs and outputs come first, then the weights that are as the program had them.
func nameValues(t *tidier) {
	nodes, values := unique.Names{}, unique.Names{}
	for _, list := range [][]*graph.Value{t.main.Inputs, t.main.Outputs} {
		for _, v := range list {
			values.Reserve(v.Name)
			t.state(v).named = true
		}
	}
	var others []*graph.Value
	for n := range t.main.All() {
		for _, v := range n.Inputs {
			if v == nil || v.Data == nil || t.state(v).named {
				continue
			}
			if t.state(v).named = true; v.Name == "" || t.state(v).folded {
				others = append(others, v)
			} else {
				v.Name = values.Take(v.Name)
			}
		}
	}
	for _, v := range others {
		v.Name = values.Take(cmp.Or(v.Name, "constant"))
	}

	prefixes := map[string]string{"": "/"}
	for n := range t.main.All() {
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
			if v != nil && (v.Name == "" || !t.state(v).named) {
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
func nameDims(t *tidier) {
	taken := map[string]bool{}
	for _, v := range t.main.Inputs {
		v.Fact.Any(func(e sym.Expr) bool {
			for _, x := range e.Symbols() {
				taken[x.Name] = true
			}
			return false
		})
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
	renameIn(t.main.Inputs)
	for n := range t.main.All() {
		renameIn(n.Outputs)
		for _, sub := range n.Subgraphs {
			renameIn(sub.Graph.Inputs)
		}
	}
}
