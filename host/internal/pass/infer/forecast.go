package infer

import (
	"cmp"
	"context"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/sym"
)

// A region runs on past another plugin's node, such as a normalization, by guessing that its output has the fact
// of its input. What follows from a guess goes only into the memo, under the guessed facts. So a right guess
// saves round trips, and a wrong one changes nothing.

// learn remembers the answer for node i. It notes whether the rule passed on the type and dims of its
// first input, as it then probably will again.
func (w *walker) learn(i int, a answer) {
	s := &w.steps[i]
	w.remember(i, a)
	if len(a.facts) > 0 && len(s.in) > 0 && s.in[0] != nil {
		in, out := s.in[0].fact, a.facts[0]
		s.passing = out.Ranked && out.Type == in.Type && len(out.Ints)+len(out.Reals) == 0 && (out == in || sym.EqualAll(out.Dims, in.Dims))
	}
}

// bridge makes the output of s stand for its input, and reports whether that is a fair guess.
func (s *step) bridge() bool {
	if !s.passing || len(s.in) == 0 || s.in[0] == nil || len(s.out) == 0 ||
		slices.ContainsFunc(s.Outputs[1:], func(out *graph.Value) bool { return out != nil }) {
		return false
	}
	s.out[0].standsFor = s.in[0].source()
	return true
}

func (v *slot) source() *slot { return cmp.Or(v.standsFor, v) }

func (v *slot) guess(f *known) { v.fact, v.guessed = f, true }

// supply gives the bridged inputs of s their guessed facts, and reports whether all its inputs
// now have the facts that the plugin went on from.
func (s *step) supply() bool {
	for _, in := range s.in {
		if in == nil {
			continue
		}
		source := in.source()
		if source.fact == nil || source.void {
			return false
		}
		if source != in {
			in.guess(source.fact)
		}
	}
	return true
}

// askOthers fills the memo for the other plugins' nodes, in one question to each plugin. It leaves failures for the walk to meet.
func (w *walker) askOthers(ctx context.Context) {
	// Where the others are as many, one of them is better left to start a region of its own.
	prevails := len(w.region.asked) > 2*len(w.region.others)
	var groups [][]int
	asked := map[string]bool{}
	for _, i := range w.region.others {
		s := &w.steps[i]
		bridged := len(s.out) > 0 && s.out[0].standsFor != nil
		if !bridged && !prevails || !s.supply() {
			continue
		}
		if _, known := w.recall(s); known || asked[string(w.keyOf(s))] {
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
			w.learn(i, a)
		}
	}
}
