package program

import (
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/unique"
)

// Naming is what the user asks of the exported model's interface. The zero value asks nothing.
type Naming struct {
	// Inputs and Outputs replace the first names, in order. An empty one keeps the default.
	Inputs, Outputs []string
	// Axes gives, for each input, a name for the dim of each axis. It passes over an empty name, and an axis that is not
	// a dim by itself. Dims that get the same name become one.
	Axes [][]string
	// Dims maps the default name of a dim to a new one. Dims that get the same new name become one.
	Dims map[string]string
	// Fixed gives dims a size, by their names after renaming.
	// If no dim is named "batch", that stands for the leading dim of the inputs.
	Fixed map[string]int64
	// Guards are further conditions on the inputs, such as "inputs[0].shape[1] >= 2".
	Guards []string
}

// identifier turns text into a Python identifier.
func identifier(text string) string {
	name := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, text)
	if name == "" || '0' <= name[0] && name[0] <= '9' {
		return "_" + name
	}
	return name
}

// nameInputs gives each input its final name.
func (n Naming) nameInputs(inputs []*Value) error {
	if len(n.Inputs) > len(inputs) {
		return tooManyNames("input", len(n.Inputs), valueNames(inputs))
	}
	taken := unique.Names{}
	for _, name := range slices.Concat(n.Inputs, n.Outputs) {
		if name != "" && taken.Take(name) != name {
			return diag.Errorf("the name %q is given twice", name).Tryf("give each input and output a name of its own")
		}
	}
	for i, in := range inputs {
		switch {
		case i < len(n.Inputs) && n.Inputs[i] != "":
			in.Name = n.Inputs[i]
		case slices.Contains(n.Outputs, in.Name):
			return diag.Errorf("the output name %q is already the name of an input", in.Name).
				Tryf("another name, or --input-names to rename the input")
		default:
			in.Name = taken.Take(in.Name)
		}
	}
	return nil
}

func valueNames(values []*Value) []string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = v.Name
	}
	return texts
}

func tooManyNames(what string, given int, known []string) error {
	return diag.Errorf("%d %s names are given, but the model has %d", given, what, len(known)).
		Detailf("its %ss are: %s", what, strings.Join(known, ", ")).Tryf("give --%s-names at most one name for each", what)
}

// SetOutputs gives the program its outputs. A key is the name that the program itself has for an output, or empty.
func (p *Program) SetOutputs(outputs []*Value, keys []string, n Naming) {
	p.wanted = n.Outputs
	for i, out := range outputs {
		switch {
		case keys[i] != "":
			p.addOutput(out, keys[i])
		case len(outputs) == 1:
			p.addOutput(out, "output")
		default:
			p.addOutput(out, "output_"+strconv.Itoa(i))
		}
	}
}

// AddUpdate appends an output: the final value of an input that the program writes to.
func (p *Program) AddUpdate(input, final *Value) error {
	if input.Overlapping != nil {
		if other := input.Overlapping(); other != nil {
			return diag.Errorf("the program writes to the input %s, which shared memory with %s when it was captured", input.Name, other.Name).
				Detailf("the inputs of an ONNX model are separate, so %s would not see the write", other.Name).
				Tryf("pass one tensor and take the views inside the program, or capture it with clones if they are meant to be separate")
		}
	}
	p.addOutput(final, input.Name+"_updated")
	return nil
}

func (p *Program) takenNames() unique.Names {
	if p.taken == nil {
		p.taken = unique.Names{}
		for _, used := range slices.Concat(valueNames(p.Graph.Inputs), p.Graph.OutputNames, p.wanted) {
			p.taken.Reserve(used)
		}
	}
	return p.taken
}

func (p *Program) addOutput(v *Value, name string) {
	g, taken := p.Graph, p.takenNames()
	if i := len(g.Outputs); i < len(p.wanted) && p.wanted[i] != "" {
		name = p.wanted[i]
	} else {
		name = taken.Take(name)
	}
	g.Outputs, g.OutputNames = append(g.Outputs, v), append(g.OutputNames, name)
}

// CheckOutputNames fails if the user named more outputs than there are. Call it once the updates are added.
func (p *Program) CheckOutputNames() error {
	if len(p.wanted) > len(p.Graph.Outputs) {
		return tooManyNames("output", len(p.wanted), p.Graph.OutputNames)
	}
	return nil
}
