// Package unique hands out names, each once.
package unique

import (
	"strconv"
	"strings"
)

// Names holds, for each name that was asked for, the next number to try after it. The names that were made
// by adding a number are not listed, so a graph of many like nodes needs few entries.
type Names map[string]int

// Reserve marks a name as taken.
func (taken Names) Reserve(name string) { taken[name] = max(taken[name], 1) }

// Has reports whether a name is taken.
func (taken Names) Has(name string) bool {
	if taken[name] > 0 {
		return true
	}
	at := strings.LastIndexByte(name, '_')
	if at < 0 || at == len(name)-1 || name[at+1] < '1' || name[at+1] > '9' {
		return false
	}
	number, err := strconv.Atoi(name[at+1:])
	return err == nil && number < taken[name[:at]]
}

// Take returns want or, if that is taken, the first of want_1, want_2 and so on that is not.
func (taken Names) Take(want string) string {
	name, next := want, max(taken[want], 1)
	for ; taken.Has(name); next++ {
		name = want + "_" + strconv.Itoa(next)
	}
	taken[want] = next
	return name
}
