// Package unique hands out names, each once.
package unique

import "strconv"

// Names holds, for each name that is taken, the next number to try after it.
type Names map[string]int

// Reserve marks a name as taken.
func (taken Names) Reserve(name string) { taken[name] = 1 }

// Take returns want or, if that is taken, the first of want_1, want_2 and so on that is not.
func (taken Names) Take(want string) string {
	name := want
	for taken[name] > 0 {
		name = want + "_" + strconv.Itoa(taken[want])
		taken[want]++
	}
	taken.Reserve(name)
	return name
}
