package experts

import (
	"github.com/opdock/opdock/plugins/internal/store"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// Quantized returns the rule that turns MoE into QMoE.
func Quantized(format string) sdk.Rule {
	first, second, bits := pattern.Constant(), pattern.Constant(), store.Bits(format)
	moe := pattern.Op("com.microsoft::MoE", pattern.Any(), pattern.Any(), first, pattern.OrAbsent(pattern.Any()), second, pattern.OrAbsent(pattern.Any()))
	return sdk.Store("packed_experts_"+format, format, moe, func(b *lower.Builder, m lower.Match) lower.Value {
		n := m.Root()
		node, down := n.Copy(), m.Value(second)
		if !store.IsLarge(m, down) || down.Rank() != 3 || m.Value(first).Rank() != 3 || n.Int("use_sparse_mixer") != 0 {
			store.Leave(b)
		}
		inBlocks := down.Dim(1).ModInt(store.Block).Is(0) && down.Dim(2).ModInt(store.Block).Is(0)
		if !inBlocks && (store.Size(down.Dim(1))%2 != 0 || store.Size(down.Dim(2))%2 != 0) {
			store.Leave(b)
		}
		node.Op, node.Inputs = "QMoE", node.Inputs[:2:2]
		node.Attrs["expert_weight_bits"], node.Attrs["weights_prepacked"] = bits, 0
		for _, at := range []int{2, 4} {
			w := n.Input(at)
			grid, perBlock := lower.Grid{Bits: bits, Axis: 1, Block: store.Size(w.Dim(2)), Symmetric: true, Levels: dtype.Uint8, Scales: w.Type()}, w.Dims()[:2]
			if inBlocks {
				grid.Block, node.Attrs["block_size"], perBlock = store.Block, store.Block, append(perBlock, w.Dim(2).DivInt(store.Block))
			}
			q := b.Quantize(b.Reshape(w, sym.Int(-1), w.Dim(2)), lower.Value{}, grid)
			node.Inputs = append(node.Inputs,
				b.PackRows(b.Reshape(q.Levels, w.Dims()...), bits, w, ""), b.Pack(b.Reshape(q.Scales, perBlock...), w.Type(), w, "scales"), n.Input(at+1))
		}
		if n.Int("normalize_routing_weights") != 0 {
			return b.Emit(node)[0]
		}
		// The CPU's kernel normalises the shares whatever it is told, so that is undone here.
		node.Attrs["normalize_routing_weights"] = 1
		chosen := b.OpN(2, "TopK", b.Op("Softmax", n.Input(1), lower.Attrs{"axis": 1}), lower.Attrs{"k": n.Int("k"), "axis": 1})[0]
		dims := n.Input(0).Dims()
		dims[len(dims)-1] = sym.Int(1)
		return b.Mul(b.Emit(node)[0], b.Reshape(b.Reduce("ReduceSum", chosen, []int{1}, true), dims...))
	}).Example(`com.microsoft::MoE(x: f32[T,32], r: f32[T,4], f32[4,32,32]=..., None, f32[4,32,32]=..., k=2)`)
}
