package infer

import (
	"context"
	"errors"
	"slices"
)

const (
	// maxRegion is enough nodes to hide a round trip, and few enough that later layers are left to the memo.
	maxRegion = 256
	// maxForms bounds the bytes of a region's forms. Tables in attributes could otherwise add up to more than a message holds.
	maxForms = 4 << 20
	// maxSkipped is how many nodes a region may pass over before it ends. The limit keeps the walk linear.
	maxSkipped = 256
)

// A region is the nodes of one question, by index.
type region struct {
	asked []int
	// others lists the nodes of other plugins whose inputs the region computes.
	others []int
}

// regionState is what is noted of a value while the region that computes it is being asked about.
type regionState struct {
	inside bool
	// number is how the question refers to the value.
	number int32
	// invalid means that the host changed the plugin's fact for the value, so later answers that used it do not hold.
	invalid bool
	// alias is the value that this one is guessed to equal, when its node belongs to another plugin.
	alias *slot
	// guessed means that the value's fact rests on such a guess.
	guessed bool
}

// askRegion asks about node first, and about the nodes after it that the same plugin can answer.
// It reports a failure only for the first node. A later node's failure comes again when the walk gets there,
// so the error that the user sees does not depend on where regions begin.
func (w *walker) askRegion(ctx context.Context, first int) error {
	w.formRegion(first)
	defer w.endRegion()
	asked := w.region.asked
	reply, err := w.ask(ctx, &w.steps[first], w.question(asked))
	if _, ok := errors.AsType[*RuleError](err); ok && len(asked) > 1 {
		w.oneByOneUntil = asked[len(asked)-1] + 1
		return nil
	}
	switch {
	case err != nil:
		return err
	case reply.Nodes == 0 && reply.Failure != nil:
		return w.failed(first, reply.Failure)
	case reply.Nodes == 0:
		return w.steps[first].faultf("it asked about subgraph %q, which the node lacks", reply.Asks.GetAttribute())
	}

	// The plugin computed each answer from its earlier ones. If the host completes one from a declared shape,
	// the answers that follow from it are dropped.
	kept := 0
	for _, i := range asked[:reply.Nodes] {
		s := &w.steps[i]
		a, err := reply.next(s)
		if err != nil && i == first {
			return err
		} else if err != nil {
			break
		}
		if !s.resolveInputs() {
			continue
		}
		w.memoize(i, a)
		if slices.ContainsFunc(s.in, func(in *slot) bool { return in != nil && in.guessed }) {
			for j := range s.out {
				s.out[j].guess(a.facts[j])
			}
		} else if w.settle(i, a) {
			for j := range s.out {
				s.out[j].invalid = true
			}
		}
		kept++
	}
	// After a region that was partly wasted, the next is smaller.
	if kept < len(asked) {
		w.limit = 2 * kept
	} else {
		w.limit *= 2
	}
	w.limit = min(w.limit, maxRegion)
	w.askOthers(ctx)
	return nil
}

// formRegion chooses the region that starts at a node. On the way it finishes every node whose answer is in the memo.
func (w *walker) formRegion(first int) {
	r := &w.region
	r.asked, r.others = append(r.asked[:0], first), r.others[:0]
	if first < w.oneByOneUntil {
		return
	}
	plugin := w.steps[first].rule.Plugin
	w.steps[first].enter()
	skipped, room := 0, maxForms-len(w.steps[first].encoded)
	for i := first + 1; i < len(w.steps) && len(r.asked) < w.limit && skipped < maxSkipped; i++ {
		s := &w.steps[i]
		ready, reachable := true, !s.done && s.rule != nil && len(s.Subgraphs) == 0
		for _, in := range s.in {
			if reachable && in != nil && in.fact == nil {
				ready, reachable = false, in.inside
			}
		}
		switch {
		case reachable && ready && w.recalled(i):
		case !reachable || len(s.encoded) > room:
			skipped++
		case s.rule.Plugin == plugin:
			r.asked, room = append(r.asked, i), room-len(s.encoded)
			s.enter()
		case len(r.others) >= w.limit:
			skipped++
		default:
			if r.others, room = append(r.others, i), room-len(s.encoded); s.guessOutput() {
				s.enter()
			} else {
				skipped++
			}
		}
	}
}

func (s *step) enter() {
	for j := range s.out {
		s.out[j].inside = true
	}
}

// endRegion withdraws the region's guesses and notes.
func (w *walker) endRegion() {
	for _, nodes := range [...][]int{w.region.asked, w.region.others} {
		for _, i := range nodes {
			for j := range w.steps[i].out {
				out := &w.steps[i].out[j]
				if out.guessed {
					out.fact = nil
				}
				out.regionState = regionState{}
			}
		}
	}
}
