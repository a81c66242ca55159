package attend

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// step is one node that makes the bias: Add of a tensor, Where that keeps what a flag does and chooses the number
// elsewhere, or Mul or Max with the number.
type step struct {
	op string
	flag
	number float64
}

// scoresView returns the view of a tensor that has the elements of the scores in their order.
func (a *Attention) scoresView(b *lower.Builder, x lower.Value) view {
	if x.Rank() < 3 {
		b.Decline("its scores have rank %d", x.Rank())
	}
	w, ok := viewInHeads(x, a.Batch, a.Heads, a.Queries, x.Dim(-1)).reshaped(x)
	if !ok && x.Dim(-2).Equal(a.softmax.Result().Dim(-2)) { // the queries as broadcast with a mask
		w, ok = viewInHeads(x, a.Batch, a.Heads, x.Dim(-2), x.Dim(-1)).reshaped(x)
	}
	if !ok || len(w.axes[x.Rank()-1]) > 1 {
		b.Decline("the scores are not those of a batch of heads")
	}
	return w
}

// biasView returns the view of x, which broadcasts to the scores. Its last two dims may be other expressions than theirs,
// as those of a slice of a stored mask are. If they do not broadcast, neither the nodes nor a fused operator run.
func (a *Attention) biasView(b *lower.Builder, scores, x lower.Value) view {
	w := a.scoresView(b, scores)
	if x.Rank() > 0 && w.has(feature) && !x.Dim(-1).Is(1) {
		w.size[feature] = x.Dim(-1)
	}
	if x.Rank() > 1 && slices.Equal(w.axes[len(w.axes)-2], []role{position}) && !x.Dim(-2).Is(1) {
		w.size[position] = x.Dim(-2)
	}
	w, ok := w.broadcast(x)
	if !ok || !w.heads().Is(1) && !w.heads().Equal(a.Heads) {
		b.Decline("a mask does not broadcast over whole heads")
	}
	return w
}

// reaches reports whether v is computed from target, within the match.
func (a *Attention) reaches(v, target lower.Value) bool {
	known, seen := a.reached[[2]lower.Value{v, target}]
	if n := a.match.Producer(v); !seen {
		known = v == target || n != nil && slices.ContainsFunc(n.Inputs(), func(x lower.Value) bool { return a.reaches(x, target) })
		a.reached[[2]lower.Value{v, target}] = known
	}
	return known
}

// private returns the node that computes an inner value, and declines if that would have to be computed anyway.
func (a *Attention) private(b *lower.Builder, v lower.Value) (*lower.MatchedNode, string) {
	if a.match.Wanted(v) {
		b.Decline("its scores or its weights are read elsewhere")
	}
	return producer(a.match, v)
}

// readScores reads the nodes from the product of queries and keys to v.
func (a *Attention) readScores(b *lower.Builder, v lower.Value) {
	n, op := a.private(b, v)
	if v == a.product.Result() {
		return
	} else if op == "" || !v.Type().IsFloat() {
		b.Decline("its scores are not real numbers of a known rank")
	}
	inputs := n.Inputs()
	onPath := func(x lower.Value) bool { return a.reaches(x, a.product.Result()) }
	at := slices.IndexFunc(inputs, onPath)
	if op == "Sub" && v == a.softmax.Input(0) && a.isRowMaximum(b, inputs[1], inputs[0], map[lower.Value]bool{}) {
		a.readScores(b, inputs[0]) // Softmax does the same
		return
	} else if at < 0 || slices.ContainsFunc(inputs[at+1:], onPath) || !a.Sinks.IsNone() {
		b.Decline("its scores are used twice")
	}
	a.readScores(b, inputs[at])
	if (op == "Add" || op == "Where") && repeatsScores(inputs[at], v) {
		b.Decline("a mask may repeat its one query or its one key")
	}
	if !a.Sinks.IsNone() || !a.readStep(b, n, at) {
		b.Decline("no fused attention has this %s on its scores", op)
	}
}

// repeatsScores reports whether broadcasting x to y may turn one row or one column into several.
func repeatsScores(x, y lower.Value) bool {
	return slices.ContainsFunc([]int{-2, -1}, func(axis int) bool { return x.Dim(axis).Is(1) && y.Dim(axis).LessEq(sym.Int(1)) != sym.Yes })
}

// readStep reads a node whose input at has the scores.
func (a *Attention) readStep(b *lower.Builder, n *lower.MatchedNode, at int) bool {
	switch op, inputs, y := n.Op(), n.Inputs(), n.Result(); {
	case op == "Cast":
	case op == "Reshape":
		a.scoresView(b, y)
		return at == 0 && y.Dim(-1).Equal(inputs[0].Dim(-1))
	case op == "Mul" || op == "Div":
		x, factor, ok := scaled(n)
		if a.Scale, a.Softcap = a.Scale*factor, a.Softcap*factor; len(a.steps) > 0 {
			a.steps = append(a.steps, step{op: "Mul", number: factor})
		}
		return ok && x == inputs[at] && factor > 0
	case op == "Tanh" && a.Softcap == 0 && len(a.steps) == 0:
		a.Softcap = 1
	case op == "Add":
		a.steps = append(a.steps, step{op: op, flag: flag{view: a.biasView(b, y, inputs[1-at])}})
	case op == "Where" && at > 0:
		fill, ok := inputs[3-at].Const()
		a.steps = append(a.steps, step{op, flag{a.biasView(b, y, inputs[0]), at == 2}, fill})
		return ok && fill <= Absorbing
	case op == "Max" && len(inputs) == 2:
		floor, ok := inputs[1-at].Const()
		a.steps = append(a.steps, step{op: op, number: floor})
		return ok && floor <= Absorbing && len(a.steps) > 1
	case op == "Concat" && len(inputs) == 2 && at == 0 && isLastAxis(n.Int("axis"), y):
		return a.readSinks(b, inputs[0], inputs[1])
	default:
		return false
	}
	return true
}

// isRowMaximum reports whether v has one number for each row of x, and is computed from the greatest.
// It passes over the values that were tried before.
func (a *Attention) isRowMaximum(b *lower.Builder, v, x lower.Value, tried map[lower.Value]bool) bool {
	tried[v] = true
	n, op := a.private(b, v)
	if op == "" || v.Rank() != x.Rank() || !v.Dim(-1).Is(1) {
		return false
	}
	return op == "ReduceMax" && n.Input(0) == x || slices.ContainsFunc(n.Inputs(), func(from lower.Value) bool {
		return from != x && !tried[from] && a.reaches(from, x) && a.isRowMaximum(b, from, x, tried)
	})
}

// readSinks reads a further score in each row, which depends on the head alone and has no value.
func (a *Attention) readSinks(b *lower.Builder, scores, sinks lower.Value) bool {
	w, _, _ := unmoved(a.match, a.biasView(b, scores, sinks))
	a.Sinks = w.Value
	return sinks.Dim(-1).Is(1) && w.Count().Equal(a.Heads) && w.heads().Equal(a.Heads) && w.ordered(inHeads)
}

// readWeights reads the nodes from the Softmax to v.
func (a *Attention) readWeights(b *lower.Builder, v lower.Value) {
	cut := false
	for n, op := a.private(b, v); n != a.softmax; n, op = a.private(b, v) {
		switch {
		case op == "Cast" && v.Type().IsFloat(), op == "Reshape" && v.Dim(-1).Equal(n.Input(0).Dim(-1)):
			v = n.Input(0)
		case op == "Slice" && !cut && dropsLastColumn(n):
			v, cut = n.Input(0), true
		case op == "Where" && n.Input(1).Is(0) && a.testsForNaN(b, n.Input(0), n.Input(2)):
			v, a.zeroes = n.Input(2), true
		default:
			b.Decline("no fused attention changes its weights after the Softmax")
		}
	}
	if cut == a.Sinks.IsNone() {
		b.Decline("its scores and its weights have different keys")
	}
}

func (a *Attention) testsForNaN(b *lower.Builder, test, x lower.Value) bool {
	n, op := a.private(b, test)
	return op == "IsNaN" && n.Input(0) == x
}

func dropsLastColumn(n *lower.MatchedNode) bool {
	starts, known := numbers(n, 1, "starts")
	steps, knownSteps := numbers(n, 4, "steps")
	ends, _ := numbers(n, 2, "ends")
	axes, _ := numbers(n, 3, "axes")
	return known && knownSteps && slices.Equal(starts, []int64{0}) && slices.Equal(ends, []int64{-1}) && len(axes) == 1 &&
		isLastAxis(int(axes[0]), n.Input(0)) && (len(steps) == 0 || steps[0] == 1)
}

// readZeroing reads a Where that puts zeros in some rows of the result.
func (a *Attention) readZeroing(b *lower.Builder, n *lower.MatchedNode) {
	a.open = a.biasView(b, n.Result(), n.Input(0))
	if a.open.has(feature) {
		b.Decline("it zeroes single features")
	}
	// Anything but a test for a row without keys stays as it is.
	x, found := n.Input(0), 0
	for _, want := range []string{"Cast", "ReduceSum", "Cast"} {
		if n, op := producer(a.match, x); op == want && (op == "Cast" || sumsRows(n)) {
			x, found = n.Input(0), found+1
		}
	}
	if found == 3 && len(a.steps) == 1 && a.steps[0].op == "Add" && x.Type() == dtype.Bool && x.Rank() <= n.Result().Rank() {
		bias, op := producer(a.match, a.steps[0].Value)
		a.openIsImplied = op == "Where" && bias.Input(0) == x && bias.Input(1).Is(0) && bias.Input(2).Is(math.Inf(-1)) &&
			sym.EqualAll(a.open.dimsOf(inHeads)[:3], a.steps[0].dimsOf(inHeads)[:3])
	}
	a.zeroes = a.zeroes || a.openIsImplied
}

func sumsRows(n *lower.MatchedNode) bool {
	axes, known := numbers(n, 1, "axes")
	return known && len(axes) == 1 && n.Int("keepdims") != 0 && isLastAxis(int(axes[0]), n.Result()) && n.Result().Type() == dtype.Float32
}
