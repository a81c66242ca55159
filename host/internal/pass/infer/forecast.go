package infer

import (
	"cmp"
	"context"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/sym"
)

// A node of another plugin, such as a normalization, would end a region. To go on past it, the host forecasts that
// its output has the same fact as its input. Answers that rest on a forecast are not given to any value. They go
// only into the memo, where the walk finds them later if the forecast was right. A wrong one changes no result.

// memoize remembers the answer for node i. It also notes whether the rule passed on the type and dims of its
// first input, since it then probably will again.
func (w *walker) memoize(i int, a answer) {
	s := &w.steps[i]
	w.remember(i, a)
	if len(a.facts) > 0 && len(s.in) > 0 && s.in[0] != nil {
		in, out := s.in[0].fact, a.facts[0]
		s.passesInput = out.Ranked && out.Type == in.Type && !out.HasElements() && (out == in || sym.EqualAll(out.Dims, in.Dims))
	}
}

// guessOutput makes the output of s an alias of its first input, if its rule is likely to say so, and reports whether it did.
func (s *step) guessOutput() bool {
	if !s.passesInput || len(s.in) == 0 || s.in[0] == nil || len(s.out) == 0 ||
		slices.ContainsFunc(s.Outputs[1:], func(out *graph.Value) bool { return out != nil }) {
		return false
	}
	s.out[0].alias = s.in[0].source()
	return true
}

func (v *slot) source() *slot { return cmp.Or(v.alias, v) }

func (v *slot) guess(f *internedFact) { v.fact, v.guessed = f, true }

// resolveInputs gives each input of s that is an alias its guessed fact. It reports whether all the inputs
// now have the facts from which the plugin computed its answer for s.
func (s *step) resolveInputs() bool {
	for _, in := range s.in {
		if in == nil {
			continue
		}
		source := in.source()
		if source.fact == nil || source.invalid {
			return false
		}
		if source != in {
			in.guess(source.fact)
		}
	}
	return true
}

// askOthers fills the memo for the other plugins' nodes that the region has made ready, with one question to each
// plugin. It ignores failures, since the walk meets them again when it gets to the node.
func (w *walker) askOthers(ctx context.Context) {
	// If the other plugins have many of the nodes, it is faster to let one of those start a region of its own.
	fewOthers := len(w.region.asked) > 2*len(w.region.others)
	var groups [][]int
	asked := map[string]bool{}
	for _, i := range w.region.others {
		s := &w.steps[i]
		guessed := len(s.out) > 0 && s.out[0].alias != nil
		if !guessed && !fewOthers || !s.resolveInputs() {
			continue
		}
		if _, answered := w.recall(s); answered || asked[string(w.keyOf(s))] {
			continue
		}
		asked[string(w.keyOf(s))] = true
		at := slices.IndexFunc(groups, func(group []int) bool { return w.steps[group[0]].rule.Plugin == s.rule.Plugin })
		if at < 0 {
			at, groups = len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], i)
	}
	for _, group := range groups {
		reply, _ := w.ask(ctx, &w.steps[group[0]], w.question(group))
		for _, i := range group[:reply.GetNodes()] {
			a, err := reply.next(&w.steps[i])
			if err != nil {
				break
			}
			w.memoize(i, a)
		}
	}
}
