package lowering

import "github.com/opdock/opdock/host/internal/plugin/registry"

// Audit lets a tool for plugin authors steer and watch the lowering of a program of one node.
type Audit struct {
	// Only, if set, is the one rule that is asked for the node. The calls in its answer go to any rule.
	Only *registry.Rule
	// Answered is set to the rule whose answer was taken.
	Answered *registry.Rule
	// Faulted is set if a rule was at fault, as opposed to declining the call or finding it invalid.
	Faulted bool
}

// restricts reports whether a request is for Only alone. a may be nil.
func (a *Audit) restricts(r *request) bool {
	return a != nil && a.Only != nil && len(r.within) == 0 && !r.ofHost
}

// record notes how the node's request ended. a may be nil.
func (a *Audit) record(f *fragment, err error) {
	if a == nil {
		return
	}
	if blamed, ok := err.(*fault); ok {
		a.Faulted = !blamed.invalid
	} else if err == nil {
		a.Answered = f.rule
	}
}
