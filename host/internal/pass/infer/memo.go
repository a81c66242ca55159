package infer

import (
	"encoding/binary"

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
	facts []*internedFact

	questions int32
	key       []byte
}

// answer is what a rule or a function says of a node's outputs, before declared facts complete it.
type answer struct {
	facts []*internedFact
	// unruled lists the operators without a rule that were needed.
	unruled []string
}

// internedFact is the single copy of a fact, so that equal facts can be compared by pointer or by id.
type internedFact struct {
	*fact.Fact
	id int32
	// exact means that the fact is a tensor's, and has nothing unknown or fresh in it.
	exact bool
	questionIndex
}

// questionIndex is the place of a fact or a form in the last question that held it.
type questionIndex struct {
	index    int32
	question int32
}

func newMemo() memo {
	return memo{answers: map[string]answer{}, forms: map[string]*form{}, operators: map[string]*operator{}, table: wire.NewTable(nil)}
}

func (m *memo) intern(f *fact.Fact) *internedFact {
	id, added := m.table.Add(f)
	if added {
		m.facts = append(m.facts, &internedFact{Fact: f, id: id, exact: isExact(f)})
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

// remember keeps an answer unless it holds new fresh symbols. Those stand for the data of one node, so no other may share them.
func (w *walker) remember(i int, a answer) {
	for _, f := range a.facts {
		if !f.exact && f.Any(holds(w.prefix(i))) {
			return
		}
	}
	w.answers[string(w.keyOf(&w.steps[i]))] = a
}
