package infer

import (
	"encoding/binary"

	"github.com/opdock/opdock/host/internal/ir/slab"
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
	// facts holds the distinct ones, as table numbers them.
	table *wire.Table
	facts []*known

	questions int32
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
	id int32
	// exact means that the fact is a tensor's, and has nothing unknown or fresh in it.
	exact bool
	listing
}

// listing is the place of a fact or a form in the last question that held it.
type listing struct {
	index    int32
	question int32
}

func newMemo() memo {
	const usual = 112
	return memo{
		answers: make(map[string]answer, usual), table: wire.NewTable(nil, usual), facts: make([]*known, 0, usual),
		forms: make(map[string]*form, usual/2), operators: make(map[string]*operator, usual/4),
	}
}

func (m *memo) intern(f *fact.Fact) *known {
	id, added := m.table.Add(f)
	if added {
		m.facts = append(m.facts, &m.room.Copy(known{Fact: f, id: id, exact: isExact(f)})[0])
	}
	return m.facts[id]
}

func isExact(f *fact.Fact) bool {
	return f.Kind == fact.KindTensor && f.Type != dtype.Unknown && f.Ranked &&
		!f.Any(func(e sym.Expr) bool { return e.IsUnknown() || e.HasFresh() })
}

// keyOf returns all that the answer for s depends on. The bytes last until the memo is used again.
func (m *memo) keyOf(s *step) []byte {
	key := binary.LittleEndian.AppendUint32(m.key[:0], uint32(s.id))
	for _, in := range s.in {
		id := int32(-1)
		if in != nil {
			id = in.fact.id
		}
		key = binary.LittleEndian.AppendUint32(key, uint32(id))
	}
	m.key = key
	return key
}

func (m *memo) recall(s *step) (answer, bool) {
	a, ok := m.answers[string(m.keyOf(s))]
	return a, ok
}

// remember keeps an answer unless it made symbols, which stand for the values of one node only.
func (w *walker) remember(i int, a answer) {
	for _, f := range a.facts {
		if !f.exact && f.Any(holds(w.prefix(i))) {
			return
		}
	}
	w.answers[string(w.keyOf(&w.steps[i]))] = a
}
