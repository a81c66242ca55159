package fold

import (
	"math"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
)

// maxReduced bounds the elements of a folded reduction, which are held in memory.
const maxReduced = 1 << 20

// evaluate returns the results, with these dims, of a node whose inputs are constant.
// It returns none, or a nil one, for an operator or a case that is not folded.
func (s *Evaluator) evaluate(n *graph.Node, dims [][]int64) []*weights.Tensor {
	if n.Op == "Split" {
		axis, start := normalAxis(n.Attr("axis").GetI(), len(dims[0])), int64(0)
		parts := make([]*weights.Tensor, len(dims))
		for i, d := range dims {
			parts[i], start = n.Inputs[0].Data.Slice(axis, start, d[axis], 1), start+d[axis]
		}
		return parts
	}
	if len(dims) > 1 {
		return nil
	}
	return []*weights.Tensor{s.evaluateOne(n, dims[0])}
}

func (s *Evaluator) evaluateOne(n *graph.Node, dims []int64) *weights.Tensor {
	if n.Op == "ConstantOfShape" && n.Attr("value") == nil {
		return weights.FromFloats(dtype.Float32, nil, []float64{0}).Broadcast(dims)
	}
	if n.Op == "Constant" || n.Op == "ConstantOfShape" {
		t, err := weights.FromProto(n.Attr("value").GetT())
		switch {
		case err != nil || t.Packed():
			return nil
		case n.Op == "Constant":
			return t
		}
		return t.Reshape(nil).Broadcast(dims)
	}
	if n.Input(0) == nil {
		return nil
	}
	x, typ := n.Inputs[0].Data, n.Outputs[0].Fact.Type
	switch n.Op {
	case "Transpose":
		perm := n.Attr("perm").GetInts()
		for axis := len(dims) - 1; n.Attr("perm") == nil && axis >= 0; axis-- {
			perm = append(perm, int64(axis))
		}
		return x.Transpose(perm)
	case "Reshape", "Flatten", "Squeeze", "Unsqueeze":
		return x.Reshape(dims)
	case "Expand":
		return x.Broadcast(dims)
	case "Slice":
		return s.slice(n, dims)
	case "Gather":
		return s.gather(n, dims)
	case "Concat":
		return weights.Concat(normalAxis(n.Attr("axis").GetI(), len(dims)), tensors(n.Inputs))
	}
	if !typ.Computable() || slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && !v.Data.Type().Computable() }) {
		return nil
	}
	if n.Op == "Cast" {
		return x.Cast(typ)
	}
	if how, ok := reduction(n.Op); ok {
		return s.reduce(n, dims, how)
	}
	if slices.Contains(n.Inputs, nil) {
		return nil
	}
	return elementwise(n, dims)
}

func tensors(values []*graph.Value) []*weights.Tensor {
	all := make([]*weights.Tensor, len(values))
	for i, v := range values {
		all[i] = v.Data
	}
	return all
}

// slice takes the number of indices on each axis from dims, so only the starts need clamping.
func (s *Evaluator) slice(n *graph.Node, dims []int64) *weights.Tensor {
	starts, _ := s.intsOf(n, "starts", 1)
	axes, _ := s.intsOf(n, "axes", 3)
	steps, _ := s.intsOf(n, "steps", 4)
	if s.err != nil {
		return nil
	}
	t := n.Inputs[0].Data
	for i, start := range starts {
		axis, step := i, int64(1)
		if len(axes) > 0 {
			axis = normalAxis(axes[i], len(dims))
		}
		if len(steps) > 0 {
			step = steps[i]
		}
		length := t.Dims()[axis]
		if start < 0 {
			start += length
		}
		t = t.Slice(axis, min(max(start, 0), length-1), dims[axis], step)
	}
	return t
}

func (s *Evaluator) gather(n *graph.Node, dims []int64) *weights.Tensor {
	t := n.Inputs[0].Data
	axis := normalAxis(n.Attr("axis").GetI(), len(t.Dims()))
	if n.Inputs[1].Data.Size() > maxReduced {
		return nil
	}
	indices, ok := s.intsOf(n, "indices", 1)
	length, adjacent := t.Dims()[axis], true
	for i, index := range indices {
		ok = ok && -length <= index && index < length
		if index < 0 {
			indices[i] += length
		}
		adjacent = adjacent && indices[i] == indices[0]+int64(i)
	}
	switch {
	case !ok:
		return nil
	case adjacent:
		return t.Slice(axis, indices[0], int64(len(indices)), 1).Reshape(dims)
	}
	return t.Gather(axis, indices).Reshape(dims)
}

func reduction(op string) (how weights.Reduction, ok bool) {
	sum := func(total, x float64) float64 { return total + x }
	squares := func(total, x float64) float64 { return total + float64(x*x) }
	switch op {
	case "ReduceSum":
		how.Step = sum
	case "ReduceMean":
		how.Step, how.Finish = sum, func(total float64, count int64) float64 { return total / float64(count) }
	case "ReduceL1":
		how.Step = func(total, x float64) float64 { return total + math.Abs(x) }
	case "ReduceSumSquare":
		how.Step = squares
	case "ReduceL2":
		how.Step, how.Finish = squares, func(total float64, _ int64) float64 { return math.Sqrt(total) }
	case "ReduceMax":
		how.Start, how.Step = math.Inf(-1), math.Max
	case "ReduceMin":
		how.Start, how.Step = math.Inf(1), math.Min
	}
	return how, how.Step != nil
}

func (s *Evaluator) reduce(n *graph.Node, dims []int64, how weights.Reduction) *weights.Tensor {
	t := n.Inputs[0].Data
	axes, ok := s.intsOf(n, "axes", 1)
	count, _ := n.Outputs[0].Fact.Count()
	if !ok || !t.Type().IsFloat() || t.Count() == 0 || count > maxReduced || len(axes) == 0 && n.Attr("noop_with_empty_axes").GetI() != 0 {
		return nil
	}
	kept := slices.Clone(t.Dims())
	if len(axes) == 0 {
		kept = slices.Repeat([]int64{1}, len(kept))
	}
	for _, axis := range axes {
		kept[normalAxis(axis, len(kept))] = 1
	}
	return t.Reduce(kept, how).Reshape(dims)
}

func elementwise(n *graph.Node, dims []int64) *weights.Tensor {
	operands, typ := tensors(n.Inputs), n.Outputs[0].Fact.Type
	switch last := operands[len(operands)-1].Type(); {
	case n.Op == "Mul" && typ.IsFloat():
		if factors := operands[1]; factors.Cost() > 1 && factors.Size() <= maxReduced {
			if loaded, err := factors.Load(); err == nil { // otherwise it is computed for each element that it scales
				operands[1] = loaded
			}
		}
		return operands[0].Broadcast(dims).Scale(operands[1])
	case n.Op == "Mod" && typ.IsFloat() && n.Attr("fmod").GetI() == 1:
		return weights.MapFloats(typ, dims, func(x []float64) float64 { return math.Mod(x[0], x[1]) }, operands...)
	case last.IsFloat() || typ.IsFloat():
		if f := floatFunction(n.Op, len(operands)); f != nil && !typ.IsInt() {
			return weights.MapFloats(typ, dims, f, operands...)
		}
	case last != dtype.Uint64:
		if f := numberFunction[int64](n.Op, len(operands)); f != nil {
			return weights.MapInts(typ, dims, f, operands...)
		}
	}
	return nil
}

// numberFunction returns what an operator does to elements of any type, or nil.
func numberFunction[N int64 | float64](op string, arity int) func([]N) N {
	test := func(holds func(a, b N) bool) func([]N) N {
		return func(x []N) N {
			if holds(x[0], x[arity-1]) {
				return 1
			}
			return 0
		}
	}
	switch op {
	case "Add":
		return func(x []N) N { return x[0] + x[1] }
	case "Sub":
		return func(x []N) N { return x[0] - x[1] }
	case "Mul", "And":
		return func(x []N) N { return x[0] * x[1] }
	case "Neg":
		return func(x []N) N { return -x[0] }
	case "Abs":
		return func(x []N) N { return max(x[0], -x[0]) }
	case "Relu":
		return func(x []N) N { return max(x[0], 0) }
	case "Min":
		return slices.Min[[]N]
	case "Max", "Or":
		return slices.Max[[]N]
	case "Clip":
		if arity == 3 {
			return func(x []N) N { return min(max(x[0], x[1]), x[2]) }
		}
	case "Where":
		return func(x []N) N { return x[2-int(x[0])] }
	case "Not":
		return test(func(a, _ N) bool { return a == 0 })
	case "Equal":
		return test(func(a, b N) bool { return a == b })
	case "Xor":
		return test(func(a, b N) bool { return a != b })
	case "Less":
		return test(func(a, b N) bool { return a < b })
	case "LessOrEqual":
		return test(func(a, b N) bool { return a <= b })
	case "Greater":
		return test(func(a, b N) bool { return a > b })
	case "GreaterOrEqual":
		return test(func(a, b N) bool { return a >= b })
	}
	return nil
}

// floatFunction is numberFunction with the operators that are folded only on floats.
func floatFunction(op string, arity int) func([]float64) float64 {
	var f func(float64) float64
	switch op {
	case "Div":
		return func(x []float64) float64 { return x[0] / x[1] }
	case "Pow":
		return func(x []float64) float64 { return math.Pow(x[0], x[1]) }
	case "Reciprocal":
		f = func(x float64) float64 { return 1 / x }
	case "Sigmoid":
		f = func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
	case "Softplus":
		f = func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }
	case "Sqrt":
		f = math.Sqrt
	case "Exp":
		f = math.Exp
	case "Log":
		f = math.Log
	case "Sin":
		f = math.Sin
	case "Cos":
		f = math.Cos
	case "Tanh":
		f = math.Tanh
	case "Erf":
		f = math.Erf
	case "Floor":
		f = math.Floor
	case "Ceil":
		f = math.Ceil
	case "Round":
		f = math.RoundToEven
	default:
		return numberFunction[float64](op, arity)
	}
	return func(x []float64) float64 { return f(x[0]) }
}
