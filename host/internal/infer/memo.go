package infer

import (
	"encoding/binary"
	"slices"

	"github.com/opdock/opdock/host/internal/slab"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// memo holds the answers so far. It numbers each distinct form and fact, so that a question is a few numbers.
type memo struct {
	answers   map[string]answer
	forms     map[string]*form
	operators map[string]*operator
	// facts goes by their encodings.
	facts map[string]*known

	ids       uint32
	questions int
	key       []byte
	room      slab.Of[known]
	lists     slab.Of[*known]
}

// answer is what a rule or a function says of a node's outputs, before declared facts complete it.
type answer struct {
	facts []*known
	// unruled lists the operators without a rule that were needed.
	unruled []string
}

// known is the one copy of a fact.
type known struct {
	*fact.Fact
	encoded []byte
	id      uint32
	// exact means that the fact is a tensor's, and has nothing unknown or fresh in it.
	exact bool
	// number is the fact's place in the last question that held it, which was the one with this count.
	number   int32
	question int
}

func newMemo() memo {
	const usual = 112
	return memo{
		answers: make(map[string]answer, usual), facts: make(map[string]*known, usual),
		forms: make(map[string]*form, usual/2), operators: make(map[string]*operator, usual/4),
	}
}

func (m *memo) nextID() uint32 {
	m.ids++
	return m.ids
}

func (m *memo) intern(f *fact.Fact) *known {
	m.key = wire.AppendFact(m.key[:0], f)
	k := m.facts[string(m.key)]
	if k == nil {
		k = m.room.One()
		*k = known{Fact: f, encoded: slices.Clone(m.key), id: m.nextID(), exact: isExact(f)}
		m.facts[string(m.key)] = k
	}
	return k
}

func isExact(f *fact.Fact) bool {
	return f.Kind == fact.KindTensor && f.Type != dtype.Unknown && f.Ranked &&
		!f.Any(func(e sym.Expr) bool { return e.IsUnknown() || e.HasFresh() })
}

// keyOf returns all that the answer for s depends on. The bytes last until the memo is used again.
func (m *memo) keyOf(s *step) []byte {
	key := binary.LittleEndian.AppendUint32(m.key[:0], s.id)
	for _, in := range s.in {
		id := uint32(0)
		if in != nil {
			id = in.fact.id
		}
		key = binary.LittleEndian.AppendUint32(key, id)
	}
	m.key = key
	return key
}

func (m *memo) recall(s *step) (answer, bool) {
	a, ok := m.answers[string(m.keyOf(s))]
	return a, ok
}

// remember keeps an answer unless it made symbols, which stand for the values of one node only.
func (m *memo) remember(s *step, a answer, prefix string) {
	for _, f := range a.facts {
		if !f.exact && f.Any(holds(prefix)) {
			return
		}
	}
	m.answers[string(m.keyOf(s))] = a
}
