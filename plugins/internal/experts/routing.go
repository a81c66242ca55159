package experts

import (
	"slices"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// There are two ways to take tokens to their experts. One sorts the choices, and multiplies each expert's run of rows by
// its matrix. The other gathers a matrix for each choice.

var (
	routed = pattern.Any()

	sortedChoices = shared("TopK", choices, pattern.Any())
	order         = sortedChoices.Output(1)

	// The token of a choice is its position over k, which a rule for integers rounds down by these steps.
	divisor    = pattern.Scalar()
	truncated  = pattern.Optional(shared("Div", order, divisor))
	product    = pattern.Optional(shared("Mul", truncated, divisor))
	remainder  = shared("Sub", order, product)
	sortedRows = shared("Gather", routed, pattern.Either(shared("Sub", truncated, shared("Cast", shared("Less", remainder, 0))), truncated))

	// The choices of each expert are counted by a histogram from 0 to the last expert.
	lastExpert, binCount, lastBin = pattern.Scalar(), pattern.Scalar(), pattern.Scalar()

	samples   = shared("Cast", sortedChoices)
	inRange   = shared("And", shared("GreaterOrEqual", samples, 0), shared("LessOrEqual", samples, lastExpert))
	stretched = shared("Mul", shared("Where", inRange, samples, 0), binCount)
	quotient  = shared("Div", stretched, lastExpert)
	bins      = shared("Cast", pattern.Either(quotient, stretched))
	counts    = shared("ScatterElements", noCounts, shared("Min", bins, lastBin), shared("Cast", inRange))
	running   = shared("CumSum", pattern.Through("Cast", 2, counts), 0)
	runEnds   = widened(running)

	zeros    = shared("ConstantOfShape")
	noCounts = pattern.Either(pattern.Number(0), zeros)

	sortedFirst  = runsOf(sortedRows)
	sortedGating = gatingOf(sortedFirst.result)
	sortedSecond = runsOf(sortedGating.result)
	orderColumn  = pattern.Op("Reshape|Unsqueeze", order, pattern.Rest)
	unsorted     = pattern.Op("ScatterND", pattern.Any(), orderColumn, sortedSecond.result)

	sortedExperts = mixtureOf(sortedGating, unsorted)
)

// runs matches a layer that has a product for each run of rows. The pattern holds the first, and the others are traced.
type runs struct{ rows, joined, leading, biases, biasRows, result *pattern.Pattern }

func runsOf(rows *pattern.Pattern) runs {
	r := runs{rows: rows, biases: pattern.Constant()}
	r.joined = pattern.Op("Concat", pattern.Op("MatMul", pattern.Op("Slice", rows, 0, shared("Slice", runEnds), pattern.Rest), pattern.Constant()), pattern.Rest)
	r.leading = pattern.Either(shared("Gather", r.joined, shared("Range", 0, pattern.Any(), 1)), shared("Slice", r.joined, 0))
	r.biasRows = shared("Gather", r.biases, sortedChoices)
	r.result = pattern.Either(r.leading, shared("Add", r.leading, r.biasRows))
	return r
}

// producer returns the node that computes v, and declines unless it is of that operator.
func producer(b *lower.Builder, m lower.Match, v lower.Value, op string) *lower.MatchedNode {
	n := m.Producer(v)
	if n == nil || n.Op() != op {
		b.Decline("an expert has no %s", op)
	}
	return n
}

// needRows declines unless a Slice takes neighbouring rows.
func needRows(b *lower.Builder, slice *lower.MatchedNode) {
	needAxis(b, slice, 0)
	if steps := slice.Ints("steps"); steps != nil && !slices.Equal(steps, []int{1}) {
		b.Decline("a run skips rows")
	}
}

func (r runs) read(b *lower.Builder, m lower.Match, count sym.Expr) expertLayer {
	joined, leading := m.Node(r.joined), m.Producer(m.Value(r.leading))
	needAxis(b, joined, 0)
	needAxis(b, m.Node(r.biasRows), 0)
	needRows(b, leading)
	// The last part is zeros for the rows of no expert, of which there are none.
	parts := joined.Inputs()[:len(joined.Inputs())-1]
	if !count.Is(int64(len(parts))) {
		b.Decline("it has not one product for each expert")
	}
	var matrices []lower.Value
	var start lower.Value
	for i, part := range parts {
		multiply := producer(b, m, part, "MatMul")
		run, w := producer(b, m, multiply.Input(0), "Slice"), multiply.Input(1)
		end := producer(b, m, run.Input(2), "Slice")
		needRows(b, run)
		needRows(b, end)
		if run.Input(0) != m.Value(r.rows) || i > 0 && run.Input(1) != start || end.Input(0) != m.Value(runEnds) ||
			!slices.Equal(end.Ints("starts"), []int{i}) || !end.Result().Count().Is(1) || !m.IsConstant(w) || w.Rank() != 2 {
			b.Decline("the runs are not those of the experts")
		}
		matrices, start = append(matrices, b.Reshape(b.Transpose(w, 1, 0), sym.Int(1), w.Dim(1), w.Dim(0))), run.Input(2)
	}
	one := m.Producer(parts[0]).Input(1)
	layer := expertLayer{matrices, m.Value(r.biases), one}
	if !layer.bias.IsNone() && !sym.EqualAll(layer.bias.Dims(), []sym.Expr{count, one.Dim(1)}) {
		b.Decline("it has not one bias for each expert")
	}
	return layer
}

func readSorted(b *lower.Builder, m lower.Match, k, count sym.Expr) (tokens lower.Value, first, second expertLayer) {
	is := func(p *pattern.Pattern, size sym.Expr) bool {
		n, fixed := size.Const()
		return fixed && m.Value(p).Is(float64(n))
	}
	sorting, counting, none := m.Node(sortedChoices), m.Node(counts), m.Value(noCounts)
	// A division or a product by 1 has been simplified away.
	divides := k.Is(1) && m.Value(divisor).IsNone() || m.Value(truncated) != m.Value(order) && m.Value(product) != m.Value(truncated) && is(divisor, k)
	if !divides || m.Node(quotient) == nil && !count.Is(2) || !is(binCount, count) || !is(lastExpert, count.AddInt(-1)) || !is(lastBin, count.AddInt(-1)) ||
		!none.Count().Equal(count) || counting.String("reduction") != "add" || !sorting.Result().Count().Equal(m.Value(choices).Count()) {
		b.Decline("the choices are not sorted and counted by expert")
	}
	if n := m.Node(zeros); n != nil {
		if fill, _ := n.Attr("value").GetT().Ints(); !slices.Equal(fill, []int64{0}) {
			b.Decline("the counts do not start at 0")
		}
	}
	for _, n := range []*lower.MatchedNode{sorting, counting, m.Node(sortedRows)} {
		needAxis(b, n, 0)
	}
	need(b, sorting, "largest", 0)
	need(b, m.Node(running), "exclusive", 0)
	need(b, m.Node(running), "reverse", 0)
	needDims(b, m.Value(orderColumn), sym.Int(1))
	needDims(b, m.Value(routed), m.Value(routed).Dim(-1))
	return m.Value(routed), sortedFirst.read(b, m, count), sortedSecond.read(b, m, count)
}

const reshapes = "Reshape|Squeeze|Unsqueeze"

var (
	single   = shared(reshapes, routed)
	repeated = pattern.Op("Expand", single, pattern.Any())

	gatheredFirst  = columnsOf(repeated)
	gatheredGating = gatingOf(gatheredFirst.result)
	gatheredSecond = columnsOf(gatheredGating.result)

	gatheredExperts = mixtureOf(gatheredGating, gatheredSecond.product)
)

// columns matches a layer that multiplies a gathered matrix by a column, for each choice.
type columns struct{ weights, matrices, column, product, result *pattern.Pattern }

func columnsOf(x *pattern.Pattern) columns {
	c := columns{weights: pattern.Constant(), column: pattern.Op(reshapes, x, pattern.Rest)}
	c.matrices = pattern.Op("Gather", c.weights, choices)
	c.product = pattern.Op("MatMul", c.matrices, c.column)
	c.result = pattern.Op(reshapes, c.product, pattern.Rest)
	return c
}

func (c columns) read(b *lower.Builder, m lower.Match, count sym.Expr) expertLayer {
	w := m.Value(c.weights)
	if needAxis(b, m.Node(c.matrices), 0); w.Rank() != 3 || !w.Dim(0).Equal(count) {
		b.Decline("it has not one matrix for each expert")
	}
	needDims(b, m.Value(c.column), w.Dim(2), sym.Int(1))
	return expertLayer{weights: []lower.Value{w}, namesake: w}
}

func readGathered(b *lower.Builder, m lower.Match, k, count sym.Expr) (tokens lower.Value, first, second expertLayer) {
	first, second = gatheredFirst.read(b, m, count), gatheredSecond.read(b, m, count)
	width := first.namesake.Dim(2)
	needDims(b, m.Value(single), sym.Int(1), width)
	needDims(b, m.Value(repeated), k, width)
	needDims(b, m.Value(gatheredFirst.result), first.namesake.Dim(1))
	if tokens = m.Value(routed); tokens.Rank() == 0 || !tokens.Dim(-1).Equal(width) {
		b.Decline("the tokens are cut anew")
	}
	return tokens, first, second
}
