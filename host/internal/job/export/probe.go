package export

import (
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/program"
)

// Probe is an extra output of a model: a result of one node of the program.
type Probe struct {
	Output string `json:"output"`
	// Value is the name that the program has for the result.
	Value    string `json:"value"`
	Operator string `json:"operator"`
	Module   string `json:"module,omitempty"`
	// Source is a file name and a line, such as "model.py:88".
	Source string `json:"source,omitempty"`
}

// addProbes makes an output of each tensor that one of these nodes gives and the program reads, in order.
// The nodes are those that were recorded: removing mutation adds others, whose results PyTorch never had.
func addProbes(p *program.Program, recorded []*program.Node) (probes []Probe) {
	g := p.Graph
	read, kept := map[*program.Value]bool{}, map[*program.Node]bool{}
	for _, n := range g.Nodes {
		kept[n] = true
		for _, in := range n.Inputs {
			read[in] = true
		}
	}
	for _, out := range g.Outputs {
		read[out] = true
	}
	for _, n := range slices.DeleteFunc(recorded, func(n *program.Node) bool { return !kept[n] || n.Origin == nil }) {
		for _, out := range n.Outputs {
			if !read[out] || out.Number {
				continue
			}
			probe := Probe{
				Output: "opdock/probe/" + strconv.Itoa(len(probes)), Value: out.Name,
				Operator: strings.TrimSuffix(n.Call.GetOp(), ".default"), Module: n.Origin.Module, Source: n.Origin.Source(),
			}
			probes, g.Outputs, g.OutputNames = append(probes, probe), append(g.Outputs, out), append(g.OutputNames, probe.Output)
		}
	}
	return probes
}
