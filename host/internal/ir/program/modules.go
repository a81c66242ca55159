package program

import "strings"

// CompleteModules restores the module paths that PyTorch cuts short, as it does below a module whose forward was
// replaced. The name of a weight still has the whole path of the module that owns it.
func (g *Graph) CompleteModules() {
	for _, n := range g.Nodes {
		for _, v := range n.Inputs {
			if v == nil || v.Data == nil || n.Origin == nil || n.Origin.Module == "" {
				continue
			}
			if owner := v.Name[:max(strings.LastIndexByte(v.Name, '.'), 0)]; strings.HasSuffix(owner, "."+n.Origin.Module) {
				n.Origin.Module = owner
				break
			}
		}
	}
}
