package wire

import (
	"bytes"

	"github.com/cespare/xxhash/v2"

	"github.com/opdock/opdock/sdk/fact"
)

// A Table numbers distinct facts, in the order that they come.
type Table struct {
	// Encoded holds the facts by number.
	Encoded [][]byte

	// numbers goes by hash. Of two facts with the same one, each gets a new number now and then, which does no harm.
	numbers map[uint64]int32
	free    []byte
}

// NewTable returns a table that starts with these encoded facts, and has room for some more.
func NewTable(encoded [][]byte, room int) *Table {
	t := &Table{Encoded: append(make([][]byte, 0, len(encoded)+room), encoded...), numbers: make(map[uint64]int32, len(encoded)+room)}
	for i := range encoded {
		t.numbers[xxhash.Sum64(encoded[i])] = int32(i)
	}
	return t
}

// Find returns the number of an encoded fact, if it has one.
func (t *Table) Find(encoded []byte) (int32, bool) {
	number, ok := t.numbers[xxhash.Sum64(encoded)]
	return number, ok && bytes.Equal(t.Encoded[number], encoded)
}

// Add returns the number of a fact, and whether that is new.
func (t *Table) Add(f *fact.Fact) (number int32, added bool) {
	if cap(t.free) < usualFact {
		t.free = make([]byte, 0, usualFact*min(cap(t.Encoded)/2+1, 256))
	}
	encoded := AppendFact(t.free, f)
	if number, ok := t.Find(encoded); ok {
		return number, false
	}
	number = int32(len(t.Encoded))
	t.Encoded, t.numbers[xxhash.Sum64(encoded)], t.free = append(t.Encoded, encoded), number, encoded[len(encoded):]
	return number, true
}
