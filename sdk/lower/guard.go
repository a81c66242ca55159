package lower

import (
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// Condition is a statement about sizes. The zero Condition is not valid.
type Condition struct {
	truth       sym.Truth
	op          string
	left, right sym.Expr
	operands    []Condition
}

// Equal is the condition a == b.
func Equal(a, b sym.Expr) Condition { return Condition{truth: a.Eq(b), op: "==", left: a, right: b} }

// NotEqual is the condition a != b.
func NotEqual(a, b sym.Expr) Condition { return Equal(a, b).Not() }

// AtMost is the condition a <= b.
func AtMost(a, b sym.Expr) Condition {
	return Condition{truth: a.LessEq(b), op: "<=", left: a, right: b}
}

// All is the condition that each of these holds.
func All(conditions ...Condition) Condition {
	all := Condition{truth: sym.Yes, op: "and"}
	for _, c := range conditions {
		switch c.truth {
		case sym.No:
			return c
		case sym.Maybe:
			all.truth, all.operands = sym.Maybe, append(all.operands, c)
		}
	}
	return all
}

// Any is the condition that at least one of these holds.
func Any(conditions ...Condition) Condition { return All(negations(conditions)...).Not() }

var opposites = map[string]string{"==": "!=", "!=": "==", "<=": ">", ">": "<=", "and": "or", "or": "and"}

// Not is the condition that c does not hold.
func (c Condition) Not() Condition {
	c.op, c.operands = opposites[c.op], negations(c.operands)
	switch c.truth {
	case sym.Yes:
		c.truth = sym.No
	case sym.No:
		c.truth = sym.Yes
	}
	return c
}

func negations(conditions []Condition) []Condition {
	negated := make([]Condition, len(conditions))
	for i, c := range conditions {
		negated[i] = c.Not()
	}
	return negated
}

// Truth tells whether c is proven to hold at all sizes, at none, or neither.
func (c Condition) Truth() sym.Truth { return c.truth }

// Guard says that the rule's answer is right only where a condition holds. The model checks it, and a run at other
// sizes fails. A MayCopy function may add guards too, which count only if the program can tell a view from a copy.
func (b *Builder) Guard(c Condition) {
	if c.truth != sym.Yes {
		b.guards = append(b.guards, c.encode())
	}
}

func (c Condition) encode() *wire.Condition {
	if c.op == "and" || c.op == "or" {
		encoded := &wire.Condition{Op: c.op}
		for _, operand := range c.operands {
			encoded.Operands = append(encoded.Operands, operand.encode())
		}
		return encoded
	}
	if c.left.IsUnknown() || c.right.IsUnknown() {
		outcome.Decline("it holds only at some sizes, which are too complex to express")
	}
	return &wire.Condition{Op: c.op, Left: c.left.Encode(), Right: c.right.Encode()}
}
