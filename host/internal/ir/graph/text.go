package graph

import "fmt"

// String names a node for a message, by its own name or else by an output's: node "fc1" (Gemm).
func (n *Node) String() string {
	if n.Name != "" {
		return fmt.Sprintf("node %q (%s)", n.Name, n.QualifiedOp())
	}
	for _, out := range n.Outputs {
		if out != nil && out.Name != "" {
			return fmt.Sprintf("the %s node that gives %q", n.QualifiedOp(), out.Name)
		}
	}
	return "a " + n.QualifiedOp() + " node"
}
