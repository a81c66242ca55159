package formula

import (
	"errors"

	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

var opposites = map[string]string{"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}

// Negated returns the condition that holds where f does not.
func (f *Formula) Negated() *Formula {
	if f.IsComparison() {
		return Apply(opposites[f.Op], f.Args...)
	}
	return Apply("not", f)
}

// FromConditions reads the guards in a plugin's answer.
func FromConditions(conditions []*wire.Condition) ([]*Formula, error) {
	formulas := make([]*Formula, len(conditions))
	for i, c := range conditions {
		operands, err := FromConditions(c.GetOperands())
		if err != nil {
			return nil, err
		}
		if op := c.GetOp(); op == "and" || op == "or" {
			formulas[i] = boolean(op == "and")
			for _, operand := range operands {
				formulas[i] = Apply(op, formulas[i], operand)
			}
			continue
		}
		left, leftErr := sym.Decode(c.GetLeft())
		right, rightErr := sym.Decode(c.GetRight())
		if opposites[c.GetOp()] == "" || leftErr != nil || rightErr != nil || left.IsUnknown() || right.IsUnknown() {
			return nil, errors.New("one of its guards is no comparison of two known integers")
		}
		formulas[i] = Apply(c.GetOp(), Int(left), Int(right))
	}
	return formulas, nil
}
