package program

import (
	"slices"

	"github.com/opdock/opdock/sdk/sym"
)

// Axis is an axis of an input, by the input's name. The value of a number is its axis 0.
type Axis struct {
	Input string
	Index int
}

// equated finds the axes that share a dim with another only because a guard makes them equal.
// Where the user gave axes one name or one Dim, the first stands for them all.
func (d *Dims) equated(names [][]string) map[Axis]bool {
	type declaration struct{ symbol, name string }
	found, declared, met := map[Axis]bool{}, map[declaration]bool{}, map[string]bool{}
	// An example below 2 shows that PyTorch was told to assume nothing, and then every range starts at 0.
	byRange := len(names) == 0 && !slices.ContainsFunc(d.symbols, func(name string) bool { return d.examples[name] < 2 })
	// A dim is read from the first axis that is nothing else, so those go first.
	for _, alone := range []bool{true, false} {
		for i, in := range d.inputs {
			for axis, recorded := range axes(in) {
				size := recorded.Subst(d.Of)
				if _, ok := size.Symbol(); ok != alone {
					continue
				}
				name := ""
				if byRange && !in.Number && !slices.ContainsFunc(recorded.Symbols(), leftToPyTorch) {
					name = "a named Dim"
				}
				if i < len(names) && axis < len(names[i]) && names[i][axis] != "" {
					name = names[i][axis]
				}
				for _, s := range size.Symbols() {
					if met[s.Name] && !declared[declaration{s.Name, name}] {
						found[Axis{in.Name, axis}] = true
					}
					met[s.Name], declared[declaration{s.Name, name}] = true, name != ""
				}
			}
		}
	}
	return found
}

// leftToPyTorch reports whether a symbol of the Signature may stand for Dim.AUTO or Dim.DYNAMIC. PyTorch records
// the same guard for axes that it found equal as for axes with one named Dim, but only a named Dim starts below 2.
func leftToPyTorch(s sym.Symbol) bool { return s.Min >= 2 }
