package lowering

import "github.com/opdock/opdock/host/internal/registry"

// Probe lets a tool for plugin authors steer and watch the lowering of a program of one node.
type Probe struct {
	// Only, if set, is the one rule that is asked for the node. The calls in its answer go to any rule.
	Only *registry.Rule
	// Answered is set to the rule whose answer was taken.
	Answered *registry.Rule
	// Faulted is set if a rule was at fault, as opposed to declining the call or finding it invalid.
	Faulted bool
}

// restricts reports whether a request is for Only alone. p may be nil.
func (p *Probe) restricts(r *request) bool { return p != nil && p.Only != nil && len(r.within) == 0 }

// record notes how the node's request ended. p may be nil.
func (p *Probe) record(f *fragment, err error) {
	if p == nil {
		return
	}
	if blamed, ok := err.(*fault); ok {
		p.Faulted = !blamed.invalid
	} else if err == nil {
		p.Answered = f.rule
	}
}
