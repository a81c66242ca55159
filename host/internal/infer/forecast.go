package infer

import (
	"cmp"
	"context"
	"slices"

	"github.com/opdock/opdock/host/internal/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// A forecast lets a region run on past another plugin's node, such as a normalization, by guessing that
// its output has the fact of its input. What follows from a guess goes only into the memo, under the
// guessed facts. So a right guess saves round trips, and a wrong one changes nothing.
type forecast struct {
	// bridged lists the other plugins' nodes, and standsFor gives the value that each one's output is guessed to equal.
	bridged   []int
	standsFor map[*graph.Value]*graph.Value
	// guessed holds the values whose facts rest on a guess.
	guessed map[*graph.Value]bool
}

// notePassing records whether a rule passed on the type and dims of its first input, as it then probably will again.
func (w *walker) notePassing(s *step, a answer) {
	if len(a.facts) > 0 && len(s.Inputs) > 0 {
		in, out := factOf(s.Inputs[0]), a.facts[0]
		w.passing[s.rule] = out.Ranked && out.Type == in.Type && len(out.Ints)+len(out.Reals) == 0 && sym.EqualAll(out.Dims, in.Dims)
	}
}

func (f *forecast) bridge(i int, n *graph.Node) bool {
	if len(n.Inputs) == 0 || len(n.Outputs) == 0 || n.Inputs[0] == nil || n.Outputs[0] == nil ||
		slices.ContainsFunc(n.Outputs[1:], func(out *graph.Value) bool { return out != nil }) {
		return false
	}
	if f.standsFor == nil {
		f.standsFor, f.guessed = map[*graph.Value]*graph.Value{}, map[*graph.Value]bool{}
	}
	f.bridged, f.standsFor[n.Outputs[0]] = append(f.bridged, i), cmp.Or(f.standsFor[n.Inputs[0]], n.Inputs[0])
	return true
}

// supply gives the bridged inputs of n their guessed facts, and reports whether all its inputs
// now have the facts that the plugin went on from.
func (f *forecast) supply(n *graph.Node, void map[*graph.Value]bool) bool {
	for _, in := range n.Inputs {
		source := cmp.Or(f.standsFor[in], in)
		if source != nil && (source.Fact == nil || void[source]) {
			return false
		}
		if source != in {
			f.guess([]*graph.Value{in}, []*fact.Fact{source.Fact})
		}
	}
	return true
}

func (f *forecast) guess(values []*graph.Value, facts []*fact.Fact) {
	for k, v := range values {
		if v != nil {
			v.Fact, f.guessed[v] = facts[k], true
		}
	}
}

func (f *forecast) withdraw() {
	for v := range f.guessed {
		v.Fact = nil
	}
}

// askBridged fills the memo for the bridged nodes, in one question to each plugin. It leaves failures for the walk to meet.
func (w *walker) askBridged(ctx context.Context, f *forecast, void map[*graph.Value]bool) {
	var groups [][]int
	asked := map[string]bool{}
	for _, i := range f.bridged {
		s := &w.steps[i]
		// In a question, one bridged node would get another's answer and not the guess.
		chained := slices.ContainsFunc(s.Inputs, func(in *graph.Value) bool { return f.standsFor[in] != nil })
		if chained || !f.supply(s.Node, void) {
			continue
		}
		key := w.keyOf(i)
		if _, known := w.recall(key); known || asked[string(key)] {
			continue
		}
		asked[string(key)] = true
		at := slices.IndexFunc(groups, func(group []int) bool { return w.steps[group[0]].rule.Plugin == s.rule.Plugin })
		if at < 0 {
			at, groups = len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], i)
	}
	for _, group := range groups {
		q := w.question(group, nil)
		reply, _ := w.ask(ctx, &w.steps[group[0]], q)
		for k, encoded := range reply.GetNodes() {
			s := &w.steps[group[k]]
			if a, err := w.decode(s, encoded); err == nil {
				w.remember(w.keyOf(group[k]), a, q.Nodes[k].Fresh)
				w.notePassing(s, a)
			}
		}
	}
}
