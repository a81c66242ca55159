package onnxio

import (
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
)

// ordering collects which nodes each node waits for, itself or through its subgraphs. Nodes are indices in the file.
type ordering struct {
	// needs holds the producers for all nodes in turn, and ends where those of each node end.
	needs, ends []int
	unsorted    bool
}

func (o *ordering) need(producer int) {
	if producer != noProducer {
		o.needs = append(o.needs, producer)
		o.unsorted = o.unsorted || producer >= len(o.ends)
	}
}

func (o *ordering) next() { o.ends = append(o.ends, len(o.needs)) }

// sorted moves each node before the first that needs it, and otherwise keeps the file's order.
func (o *ordering) sorted(nodes []*graph.Node) ([]*graph.Node, error) {
	if !o.unsorted {
		return nodes, nil
	}
	sorted := make([]*graph.Node, 0, len(nodes))
	entered, placed := make([]bool, len(nodes)), make([]bool, len(nodes))
	cursor := append([]int{0}, o.ends...)
	var stack []int
	for root := range nodes {
		if !entered[root] {
			stack, entered[root] = append(stack, root), true
		}
		for len(stack) > 0 {
			i := stack[len(stack)-1]
			if cursor[i] == o.ends[i] {
				sorted, stack, placed[i] = append(sorted, nodes[i]), stack[:len(stack)-1], true
				continue
			}
			needed := o.needs[cursor[i]]
			cursor[i]++
			if !entered[needed] {
				stack, entered[needed] = append(stack, needed), true
			} else if !placed[needed] {
				return nil, diag.Errorf("the graph has a cycle").
					Detailf("%s reads from %s, which in turn depends on it", nodes[i], nodes[needed])
			}
		}
	}
	return sorted, nil
}
