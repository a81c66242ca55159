package simplify

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// These rules are for indexing by positions that are counted up from 0, as transformers does to spread a mask.

// counting matches 0, 1, 2 and so on.
func counting() *pattern.Pattern { return pattern.Op("Range", 0, pattern.Any(), 1).Shared() }

// counted matches them under any dims.
func counted(count *pattern.Pattern) *pattern.Pattern {
	return pattern.Either(count, pattern.Op("Unsqueeze|Reshape", count, pattern.Rest).Shared())
}

var (
	positions, rowPositions, columnPositions = counted(counting()).LikeRoot(), counted(rowCount), counted(counting())
	rowCount, rowLength                      = counting(), pattern.Any()

	flatMatrix    = pattern.Op("Reshape", operand, pattern.Any()).Shared()
	flatPositions = pattern.Op("Add", pattern.Op("Mul", rowPositions, rowLength).Shared(), columnPositions).Shared()
)

var positionRewrites = []sdk.Rule{
	sdk.Simplify("position_from_start", pattern.Op("Where", pattern.Op("Less", positions, 0).Shared(), pattern.Any(), positions), skipWrapping).Since(11).
		Example("Where(Less(r: Range(i64[]=0, n: i64[], i64[]=1), i64[]=0), Add(r, n), r)"),
	sdk.Simplify("every_position", pattern.Op("Gather", flatMatrix, flatPositions), skipGatheringAll).Since(11).
		Example("Gather(Reshape(x: f32[B,S], shape=[-1]), Add(Mul(Unsqueeze(Range(i64[]=0, i64[]=B, i64[]=1), axes=[1]), i64[]=S), Range(i64[]=0, i64[]=S, i64[]=1)))"),
}

func skipWrapping(b *lower.Builder, m lower.Match) lower.Value {
	needExactDims(b, m.Nodes()...)
	return m.Value(positions)
}

// skipGatheringAll takes the first rows of a matrix whole, where each of their elements is gathered in order.
func skipGatheringAll(b *lower.Builder, m lower.Match) lower.Value {
	needExactDims(b, m.Nodes()...)
	x, rank := m.Value(operand), m.Root().Result().Rank()
	length, known := m.Value(rowLength).Fact().Elements()
	if x.Rank() != 2 || m.Value(flatMatrix).Rank() != 1 || m.Value(flatPositions).Type() != dtype.Int64 || !known || len(length) != 1 || !length[0].Equal(x.Dim(1)) {
		b.Decline("the positions are not those of a matrix's rows and columns")
	}
	var axes [2]int
	for i, p := range []*pattern.Pattern{rowPositions, columnPositions} {
		v := m.Value(p)
		dims := slices.Concat(sym.Ones(rank-v.Rank()), v.Dims())
		if axes[i] = slices.IndexFunc(dims, v.Count().Equal); axes[i] < 0 || i == 1 && (axes[1] <= axes[0] || !v.Count().Equal(x.Dim(1))) {
			b.Decline("they do not cover it in order")
		}
	}
	if rows := m.Value(rowCount); !rows.Count().Equal(x.Dim(0)) {
		x = b.Gather(x, 0, rows)
	}
	return b.Unsqueeze(x, slices.DeleteFunc(lower.Axes(0, rank), func(axis int) bool { return slices.Contains(axes[:], axis) })...)
}
