package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var sampling = append(layer.GridSampleRules(9, gridSample),
	sdk.Lower("aten::affine_grid_generator.default", affineGrid),
)

// sampleTap is one of the elements that each point reads along an axis.
type sampleTap struct {
	// position holds whole numbers of a floating-point type. weight is None if there is only one tap.
	position, weight lower.Value
}

func linearTaps(b *lower.Builder, at lower.Value) []sampleTap {
	floor := b.Op("Floor", at)
	beyond := b.Sub(at, floor)
	return []sampleTap{{floor, b.Sub(1, beyond)}, {b.Add(floor, 1), beyond}}
}

// samplePoints reads images [N, C, ...] between their elements, as if zeros surrounded them. Each point has the number
// of its image, and taps on each spatial axis. All of those have one rank and broadcast; the result adds an axis for C.
func samplePoints(b *lower.Builder, x lower.Value, image lower.Value, rank int, taps [][]sampleTap) lower.Value {
	sizes := x.Dims()[2:]
	// Every position outside reads one added layer of zeros.
	after, rows := make([]sym.Expr, x.Rank()), x.Dim(0)
	for i, size := range sizes {
		after[1+i], rows = sym.Int(1), rows.Mul(size.AddInt(1))
	}
	pixels := b.Reshape(b.Pad(b.MoveAxis(x, 1, -1), "constant", make([]sym.Expr, x.Rank()), after, 0), rows, x.Dim(1))
	indices := make([][]lower.Value, len(taps))
	for i, size := range sizes {
		for _, tap := range taps[i] {
			inside := b.And(b.Greater(tap.position, -1), b.Less(tap.position, size))
			indices[i] = append(indices[i], b.Cast(b.Where(inside, tap.position, size), dtype.Int64))
		}
	}
	var blend func(axis int, row lower.Value) lower.Value
	blend = func(axis int, row lower.Value) lower.Value {
		if axis == len(sizes) {
			return b.Gather(pixels, 0, row)
		}
		row = b.Mul(row, sizes[axis].AddInt(1))
		var sum lower.Value
		for i, tap := range taps[axis] {
			term := blend(axis+1, b.Add(row, indices[axis][i]))
			if !tap.weight.IsNone() {
				term = b.Mul(term, b.Unsqueeze(tap.weight, rank))
			}
			if i > 0 {
				term = b.Add(sum, term)
			}
			sum = term
		}
		return sum
	}
	return blend(0, image)
}

func gridSample(b *lower.Builder, g layer.GridSample) lower.Value {
	t, sizes := lower.ComputeType(g.Input.Type()), g.Input.Dims()[2:]
	grid, rank := b.Cast(g.Grid, t), len(sizes)+1
	if g.Filter == layer.Cubic && t != g.Input.Type() {
		b.Decline("PyTorch rounds every step of the cubic filter to %s; convert the input and the grid to float32 first", g.Input.Type())
	}
	taps := make([][]sampleTap, len(sizes))
	for i, size := range sizes {
		at := roundLikeGrid(b, g, b.Add(b.Gather(grid, rank, len(sizes)-1-i), 1)) // the grid has x first
		if g.AlignCorners {
			at = roundLikeGrid(b, g, b.Mul(at, b.Div(b.Const(t, size.AddInt(-1)), 2)))
		} else {
			at = roundLikeGrid(b, g, b.Sub(roundLikeGrid(b, g, b.Mul(at, b.Div(b.Const(t, size), 2))), 0.5))
		}
		switch g.Filter {
		case layer.Nearest:
			taps[i] = []sampleTap{{position: b.Call("aten::round", foldInside(b, g, at, size))}}
		case layer.Linear:
			taps[i] = linearTaps(b, foldInside(b, g, at, size))
		default:
			floor := b.Op("Floor", at)
			for offset := -1; offset <= 2; offset++ {
				position := b.Add(floor, offset)
				weight := cubicWeight(b, b.Op("Abs", b.Sub(position, at)), -0.75)
				taps[i] = append(taps[i], sampleTap{foldInside(b, g, position, size), weight})
			}
		}
	}
	image := numeric.Along(b, b.Iota(g.Input.Dim(0)), 0, rank)
	y := samplePoints(b, b.Cast(g.Input, t), image, rank, taps)
	return b.Cast(b.Transpose(y, slices.Insert(lower.Axes(0, rank), 1, rank)...), g.Input.Type())
}

// roundLikeGrid rounds a position to the grid's type. PyTorch places its samples in half precision too, which moves them visibly.
func roundLikeGrid(b *lower.Builder, g layer.GridSample, at lower.Value) lower.Value {
	return b.Cast(b.Cast(at, g.Grid.Type()), at.Type())
}

// foldInside moves positions outside an axis to where the padding mode reads them.
func foldInside(b *lower.Builder, g layer.GridSample, at lower.Value, size sym.Expr) lower.Value {
	if g.Padding == "zeros" {
		return at
	}
	if g.Padding == "reflection" {
		edge, span := -0.5, size
		if g.AlignCorners {
			edge, span = 0, sym.Max(size.AddInt(-1), sym.Int(1))
		}
		period, away := span.MulInt(2), b.Op("Abs", roundLikeGrid(b, g, b.Sub(at, edge)))
		away = b.Sub(away, b.Mul(b.Op("Floor", b.Div(away, period)), period))
		at = b.Add(b.Min(away, b.Sub(period, away)), edge)
	}
	return b.Min(b.Max(at, 0), size.AddInt(-1))
}

func affineGrid(b *lower.Builder, c lower.Call) lower.Value {
	theta, size, corners := c.Tensor("theta"), c.Sizes("size"), c.Bool("align_corners")
	if len(size) != 4 && len(size) != 5 {
		b.Fail("size has %d values, and not 4 or 5", len(size))
	}
	t, sides := lower.ComputeType(theta.Type()), size[2:]
	column := append(slices.Clip(sides), sym.Int(1))
	var coordinates []lower.Value
	for i, n := range slices.Backward(sides) {
		span := n
		if corners {
			span = sym.Max(n.AddInt(-1), sym.Int(1))
		}
		steps := b.Div(b.Cast(b.Sub(b.Mul(b.Iota(n), 2), n.AddInt(-1)), t), span)
		coordinates = append(coordinates, b.Expand(b.Reshape(steps, beforeOnes(n, len(sides)-i)...), column...))
	}
	rank := sym.Int(int64(len(sides)))
	points := b.Reshape(b.Concat(len(sides), append(coordinates, b.Full(t, 1, column...))...), sym.Product(sides...), rank.AddInt(1))
	grid := b.Op("MatMul", points, b.Transpose(b.Cast(theta, t), 0, 2, 1))
	return b.Cast(b.Reshape(grid, slices.Concat(theta.Dims()[:1], sides, []sym.Expr{rank})...), theta.Type())
}
