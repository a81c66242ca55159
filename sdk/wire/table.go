package wire

import (
	"slices"

	"github.com/opdock/opdock/sdk/fact"
)

// A Table numbers distinct facts, in the order that they come.
type Table struct {
	// Encoded holds the facts by number.
	Encoded [][]byte

	numbers map[string]int32
}

// NewTable returns a table that starts with these encoded facts.
func NewTable(encoded [][]byte) *Table {
	t := &Table{Encoded: slices.Clone(encoded), numbers: make(map[string]int32, len(encoded))}
	for i := range encoded {
		t.numbers[string(encoded[i])] = int32(i)
	}
	return t
}

// Find returns the number of an encoded fact, if it has one.
func (t *Table) Find(encoded []byte) (int32, bool) {
	number, ok := t.numbers[string(encoded)]
	return number, ok
}

// Add returns the number of a fact, and whether that is new.
func (t *Table) Add(f *fact.Fact) (number int32, added bool) {
	encoded := EncodeFact(f)
	if number, ok := t.Find(encoded); ok {
		return number, false
	}
	number = int32(len(t.Encoded))
	t.Encoded, t.numbers[string(encoded)] = append(t.Encoded, encoded), number
	return number, true
}
