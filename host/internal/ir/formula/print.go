package formula

import (
	"strconv"
	"strings"
)

// precedence returns how tightly Python binds an infix operator, from 1 up. It is 0 for any other text.
func precedence(op string) int {
	switch op {
	case "or":
		return 1
	case "and":
		return 2
	case "==", "!=", "<", "<=", ">", ">=":
		return 4
	case "|":
		return 5
	case "^":
		return 6
	case "&":
		return 7
	case "<<", ">>":
		return 8
	case "+", "-":
		return 9
	case "*", "/", "//", "%":
		return 10
	case "**":
		return 11
	}
	return 0
}

// String gives f in Python's syntax.
func (f *Formula) String() string { return f.format(0) }

// format puts f in parentheses unless it binds more tightly than outer.
func (f *Formula) format(outer int) string {
	var text string
	own := precedence(f.Op)
	args := func(outer int) []string {
		texts := make([]string, len(f.Args))
		for i, arg := range f.Args {
			texts[i] = arg.format(outer)
		}
		return texts
	}
	switch {
	case f.kind == intLeaf:
		if text, own = f.integer.String(), precedence("+"); !strings.ContainsAny(text, "+-*/%") {
			return text
		}
	case f.kind == floatLeaf:
		if text = strconv.FormatFloat(f.float, 'g', -1, 64); !strings.ContainsAny(text, ".eIN") {
			text += ".0"
		}
		return text
	case f.kind == textLeaf:
		return f.text
	case f.kind == undefinedLeaf:
		return "(1//0)"
	case own > 0:
		text = strings.Join(args(own), " "+f.Op+" ")
	case f.Op == "not" && len(f.Args) == 1:
		text, own = "not "+args(3)[0], 3
	case f.Op == "if" && len(f.Args) == 3:
		parts := args(0)
		return "(" + parts[1] + " if " + parts[0] + " else " + parts[2] + ")"
	default:
		return f.Op + "(" + strings.Join(args(0), ", ") + ")"
	}
	if own <= outer {
		return "(" + text + ")"
	}
	return text
}
