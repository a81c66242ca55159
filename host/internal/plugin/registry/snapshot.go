package registry

import (
	"context"
	"sync/atomic"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/plugin/supervise"
	"github.com/opdock/opdock/sdk/wire"
)

// Default priorities.
const (
	builtinPriority    = 0
	thirdPartyPriority = 100
)

// Rule is one rule of one plugin.
type Rule struct {
	*wire.Rule
	// Index is the rule's place in its plugin's description, by which a question names it.
	Index int32
	// Plugin is the plugin's name.
	Plugin   string
	Priority int

	member int // index in the snapshot's members
}

// An instance is one version of a plugin, running. Snapshots share it for as long as its file is unchanged.
type instance struct {
	*supervise.Plugin
	sha256 string // "" if it was not copied
	users  atomic.Int32
	retire context.CancelFunc
}

func (i *instance) release() {
	if i.users.Add(-1) == 0 {
		i.retire()
	}
}

// A member is an instance in its place in one snapshot.
type member struct {
	*instance
	file file
}

type ruleKey struct {
	kind wire.RuleKind
	op   string
}

// A snapshot is one generation of the registry. Nothing in it changes once ready is closed.
type snapshot struct {
	config     *config.Config
	generation int
	users      atomic.Int32 // sessions, and the registry while this is its current one

	ready   chan struct{}
	err     error
	members []member // by name
	rules   map[ruleKey][]*Rule
}

func newSnapshot(c *config.Config, generation int) *snapshot {
	s := &snapshot{config: c, generation: generation, ready: make(chan struct{})}
	s.users.Store(1)
	return s
}

// fill indexes the members' rules. The snapshot takes over the caller's reference to each instance.
func (s *snapshot) fill(members []member) {
	total := 0
	for _, m := range members {
		total += len(m.Description.GetRules())
	}
	s.members, s.rules = members, make(map[ruleKey][]*Rule, total)
	for at, m := range members {
		priority := s.priority(m.file)
		for index, rule := range m.Description.GetRules() {
			key := ruleKey{rule.GetKind(), rule.GetOp()}
			s.rules[key] = append(s.rules[key], &Rule{Rule: rule, Index: int32(index), Plugin: m.file.name, Priority: priority, member: at})
		}
	}
}

func (s *snapshot) priority(f file) int {
	if priority := s.config.Plugins[f.name].Priority; priority != nil {
		return *priority
	}
	if f.builtin {
		return builtinPriority
	}
	return thirdPartyPriority
}

func (s *snapshot) wait() error {
	<-s.ready
	return s.err
}

func (s *snapshot) release() {
	if s.users.Add(-1) == 0 {
		releaseAll(s.members)
	}
}

func releaseAll(members []member) {
	for _, m := range members {
		m.release()
	}
}

// find returns the member with a name, or the zero member.
func (s *snapshot) find(name string) member {
	for _, m := range s.members {
		if m.file.name == name {
			return m
		}
	}
	return member{}
}
