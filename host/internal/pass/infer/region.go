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
	// patience is how many nodes a region looks at and leaves out before it closes. It keeps the walk linear.
	patience = 64
)

// A region is the nodes of one question, by index.
type region struct {
	asked []int
	// others lists the other plugins' nodes that it makes ready. The outputs of some are guessed.
	others []int
}

// regional is what is noted of a value while a region that computes it is asked about.
type regional struct {
	inside bool
	// number is the value's in the question.
	number int32
	// void means that the plugin went on from a fact that the value turned out not to have.
	void bool
	// standsFor is the value that a bridged one is guessed to equal.
	standsFor *slot
	// guessed means that the value's fact rests on such a guess.
	guessed bool
}

// askRegion asks about node first, and about the nodes after it that the same plugin can answer.
// Only the first node's failure counts. Any other is met again when the walk gets there,
// so the error does not depend on how regions fall.
func (w *walker) askRegion(ctx context.Context, first int) error {
	w.gather(first)
	defer w.disband()
	asked := w.region.asked
	reply, err := w.ask(ctx, &w.steps[first], w.question(asked))
	if _, ok := errors.AsType[*RuleError](err); ok && len(asked) > 1 {
		w.singly = asked[len(asked)-1] + 1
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

	// The plugin went on from its own answers. Where the host has changed one, what follows from it is void.
	kept := 0
	for _, i := range asked[:reply.Nodes] {
		s := &w.steps[i]
		a, err := reply.next(s)
		if err != nil && i == first {
			return err
		} else if err != nil {
			break
		}
		if !s.supply() {
			continue
		}
		w.learn(i, a)
		if slices.ContainsFunc(s.in, func(in *slot) bool { return in != nil && in.guessed }) {
			for j := range s.out {
				s.out[j].guess(a.facts[j])
			}
		} else if w.settle(i, a) {
			for j := range s.out {
				s.out[j].void = true
			}
		}
		kept++
	}
	if kept < len(asked) {
		w.limit = 2 * kept
	} else {
		w.limit *= 2
	}
	w.limit = min(w.limit, maxRegion)
	w.askOthers(ctx)
	return nil
}

// gather forms the region that starts at a node. On the way it settles what the memo knows, whichever plugin's it is.
func (w *walker) gather(first int) {
	r := &w.region
	r.asked, r.others = append(r.asked[:0], first), r.others[:0]
	if first < w.singly {
		return
	}
	plugin := w.steps[first].rule.Plugin
	w.steps[first].enter()
	left, room := 0, maxForms-len(w.steps[first].encoded)
	for i := first + 1; i < len(w.steps) && len(r.asked) < w.limit && left < patience; i++ {
		s := &w.steps[i]
		known, reachable := true, !s.done && s.rule != nil && len(s.Subgraphs) == 0
		for _, in := range s.in {
			if reachable && in != nil && in.fact == nil {
				known, reachable = false, in.inside
			}
		}
		switch {
		case !reachable || known && w.recalled(i) || len(s.encoded) > room:
			left++
		case s.rule.Plugin == plugin:
			r.asked, room = append(r.asked, i), room-len(s.encoded)
			s.enter()
		case len(r.others) >= w.limit:
			left++
		default:
			if r.others, room = append(r.others, i), room-len(s.encoded); s.bridge() {
				s.enter()
			} else {
				left++
			}
		}
	}
}

func (s *step) enter() {
	for j := range s.out {
		s.out[j].inside = true
	}
}

// disband withdraws the region's guesses and notes.
func (w *walker) disband() {
	for _, nodes := range [...][]int{w.region.asked, w.region.others} {
		for _, i := range nodes {
			for j := range w.steps[i].out {
				out := &w.steps[i].out[j]
				if out.guessed {
					out.fact = nil
				}
				out.regional = regional{}
			}
		}
	}
}
