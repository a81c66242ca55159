package infer

import (
	"cmp"
	"context"
	"slices"

	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// A region runs on past another plugin's node, such as a normalization, by guessing that its output has the fact
// of its input. What follows from a guess goes only into the memo, under the guessed facts. So a right guess
// saves round trips, and a wrong one changes nothing.

// learn decodes and remembers a rule's answer. It notes whether the rule passed on the type and dims of its
// first input, as it then probably will again.
func (w *walker) learn(s *step, encoded *wire.Facts, prefix string) (answer, error) {
	a, err := w.decode(s, encoded)
	if err != nil {
		return a, err
	}
	w.remember(s, a, prefix)
	if len(a.facts) > 0 && len(s.in) > 0 && s.in[0] != nil {
		in, out := s.in[0].fact, a.facts[0]
		s.passing = out.Ranked && out.Type == in.Type && len(out.Ints)+len(out.Reals) == 0 && (out == in || sym.EqualAll(out.Dims, in.Dims))
	}
	return a, nil
}

// bridge makes the output of s stand for its input, and reports whether that is a fair guess.
func (s *step) bridge() bool {
	if !s.passing || len(s.in) == 0 || s.in[0] == nil || len(s.out)-len(s.omitted) != 1 || s.out[0].value == nil {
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

// askBridged fills the memo for the bridged nodes, in one question to each plugin. It leaves failures for the walk to meet.
func (w *walker) askBridged(ctx context.Context) {
	var groups [][]int
	asked := map[string]bool{}
	for _, i := range w.region.bridged {
		s := &w.steps[i]
		if !s.supply() {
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
		q := w.question(group)
		reply, _ := w.ask(ctx, &w.steps[group[0]], q)
		for k, encoded := range reply.GetNodes() {
			_, _ = w.learn(&w.steps[group[k]], encoded, q.Nodes[k].Fresh)
		}
	}
}
