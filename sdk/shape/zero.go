package shape

import (
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// MayMisreadZero reports whether the target of a Reshape without allowzero has a computed size that may be 0,
// which the Reshape would read as "copy this dim of the input". Lowering avoids that by writing a dim d of the
// result as d+min(d,1)-1, which is -1 where d is 0.
func MayMisreadZero(target, result *fact.Fact) bool {
	elements, known := target.Elements()
	for i, e := range elements {
		_, number := e.Const()
		if lo, _ := e.Bounds(); number || lo > 0 {
			continue
		}
		if i >= len(result.Dims) || !e.Equal(result.Dims[i].Add(sym.Min(result.Dims[i], sym.Int(1))).AddInt(-1)) {
			return true
		}
	}
	return !known
}
