package pattern

import (
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/sdk/wire"
)

// String gives the pattern as "opdock ops" shows it.
func (p *Pattern) String() string {
	parts, _ := Encode(p)
	return Format(parts)
}

// Format writes the parts of a well-formed pattern as nested calls, such as "Div(a, Sqrt(Add(a, scalar)))".
// A part that appears twice gets a letter, and is spelled out the first time.
func Format(parts []*wire.Pattern) string {
	f := formatter{parts: parts, uses: make([]int, len(parts)), names: map[int32]string{}}
	for _, p := range parts {
		for _, operand := range p.GetOperands() {
			f.uses[operand]++
		}
	}
	return f.part(int32(len(parts) - 1))
}

type formatter struct {
	parts []*wire.Pattern
	uses  []int
	names map[int32]string
}

func (f formatter) part(at int32) string {
	if name, named := f.names[at]; named {
		return name
	} else if f.uses[at] < 2 {
		return f.spell(f.parts[at])
	}
	name := string(rune('a' + len(f.names)%26))
	if round := len(f.names) / 26; round > 0 {
		name += strconv.Itoa(round)
	}
	f.names[at] = name
	if text := f.spell(f.parts[at]); text != "_" {
		return name + ": " + text
	}
	return name
}

func (f formatter) spell(p *wire.Pattern) string {
	var words, operands []string
	add := func(applies bool, word string) {
		if applies {
			words = append(words, word)
		}
	}
	for _, operand := range p.GetOperands() {
		operands = append(operands, f.part(operand))
	}
	add(len(p.GetTraced()) > 0, "traced")
	add(len(p.GetNotReadBy()) > 0, "not_read_by "+strings.Join(p.GetNotReadBy(), "|"))
	add(p.GetResult(), "result")
	add(p.GetShared(), "shared")
	add(p.GetCommutative() && !commutes(p.GetOps()), "commutative")
	add(p.GetLikeRoot(), "like_root")
	add(p.GetComputed(), "computed")
	add(p.GetConstant() && !p.GetScalar() && p.Number == nil, "constant")
	add(p.GetScalar(), "scalar")
	add(p.Number != nil, strconv.FormatFloat(p.GetNumber(), 'g', -1, 64))
	switch p.GetKind() {
	case wire.PatternKind_PATTERN_KIND_NODE:
		if p.GetMoreInputs() {
			operands = append(operands, "...")
		}
		add(true, strings.Join(p.GetOps(), "|")+"("+strings.Join(operands, ", ")+")")
	case wire.PatternKind_PATTERN_KIND_EITHER:
		add(true, "("+strings.Join(operands, " or ")+")")
	case wire.PatternKind_PATTERN_KIND_OUTPUT:
		add(true, "("+operands[0]+")."+strconv.Itoa(int(p.GetOutput())))
	case wire.PatternKind_PATTERN_KIND_ABSENT:
		add(true, "None")
	default:
		add(len(words) == 0, "_")
	}
	return strings.Join(words, " ")
}

// commutes reports whether the order of the inputs means nothing to any of these operators.
func commutes(ops []string) bool {
	return !slices.ContainsFunc(ops, func(op string) bool {
		return !slices.Contains([]string{"Add", "Mul", "And", "Or", "Xor", "Equal", "Min", "Max"}, op)
	})
}
