package pt2

import (
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/sym"
)

// parser reads Python expressions: the text of guards, and sizes, which are nested calls of SymPy's classes.
// After a failure it sees the end of the text.
type parser struct {
	rest   string
	terms  int
	failed bool
	// symbol gives the symbol of a name in a size.
	symbol func(name string) sym.Expr
	// source gives what a guard means by L, followed by these keys and attributes. It may return nil.
	source func(path []string) *program.Formula
}

// parse returns nil for a text that it cannot read, or that is past the limit.
func (p parser) parse(text string) *program.Formula {
	p.rest = text
	f := p.conditional()
	if p.failed || strings.TrimSpace(p.rest) != "" {
		return nil
	}
	return f
}

func (p *parser) fail() *program.Formula {
	p.rest, p.failed = "", true
	return program.TextFormula("")
}

func isNameByte(c byte) bool {
	return c == '_' || c >= 0x80 || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// peek gives the next token, or nothing at the end.
func (p *parser) peek() string {
	p.rest = strings.TrimLeft(p.rest, " ")
	text, n := p.rest, 0
	if text == "" {
		return ""
	}
	switch first := text[0]; {
	case first == '\'' || first == '"':
		return text[:strings.IndexByte(text[1:], first)+2]
	case isNameByte(first):
		number := '0' <= first && first <= '9'
		for n < len(text) && (isNameByte(text[n]) || number && (text[n] == '.' || text[n-1] == 'e')) {
			n++
		}
		return text[:n]
	case len(text) > 1 && program.Precedence(text[:2]) > 0:
		return text[:2]
	}
	return text[:1]
}

func (p *parser) next() string {
	token := p.peek()
	p.rest = p.rest[len(token):]
	if p.terms++; token == "" || p.terms > maxExpressionTokens {
		p.fail()
	}
	return token
}

func (p *parser) accept(token string) bool { return p.peek() == token && p.next() == token }

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.fail()
	}
}

func (p *parser) conditional() *program.Formula {
	f := p.binary(0)
	if !p.accept("if") {
		return f
	}
	condition := p.binary(0)
	p.expect("else")
	return program.Apply("if", condition, f, p.conditional())
}

// binary reads operators that bind more tightly than outer.
func (p *parser) binary(outer int) *program.Formula {
	f := p.unary()
	var compared *program.Formula // the middle of a <= b <= c
	for {
		level := program.Precedence(p.peek())
		if level <= outer {
			return f
		}
		op := p.next()
		if op == "**" {
			level--
		}
		right := p.binary(level)
		switch {
		case level != program.Precedence("=="):
			f, compared = program.Apply(op, f, right), nil
		case compared != nil:
			f, compared = program.Apply("and", f, program.Apply(op, compared, right)), right
		default:
			f, compared = program.Apply(op, f, right), right
		}
	}
}

func integer(n int64) *program.Formula { return program.IntFormula(sym.Int(n)) }

func (p *parser) unary() *program.Formula {
	switch token := p.next(); {
	case p.failed:
		return p.fail()
	case token == "not":
		return program.Apply("not", p.binary(program.Precedence("and")))
	case token == "-":
		return program.Apply("*", integer(-1), p.binary(program.Precedence("*")))
	case token == "(":
		f := p.conditional()
		p.expect(")")
		return f
	case token == "True" || token == "true":
		return integer(1)
	case token == "False" || token == "false":
		return integer(0)
	case token == "L" && p.source != nil:
		return p.input()
	case '0' <= token[0] && token[0] <= '9':
		return p.number(token)
	case isNameByte(token[0]):
		for p.accept(".") {
			token += "." + p.next()
		}
		return p.call(token)
	}
	return p.fail()
}

func (p *parser) number(text string) *program.Formula {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return integer(n)
	}
	if v, err := strconv.ParseFloat(text, 64); err == nil {
		return program.FloatFormula(v)
	}
	return p.fail()
}

func (p *parser) text() string { return strings.Trim(p.next(), `'"`) }

// input reads what follows the L of L['x'][0].size()[1].
func (p *parser) input() *program.Formula {
	var path []string
	for {
		switch {
		case p.accept("["):
			path = append(path, p.text())
			p.expect("]")
		case p.accept("."):
			name := p.next()
			if p.accept("(") {
				name += "()"
				p.expect(")")
			}
			path = append(path, name)
		default:
			if f := p.source(path); f != nil {
				return f
			}
			return p.fail()
		}
	}
}

func (p *parser) call(name string) *program.Formula {
	if !p.accept("(") {
		return program.TextFormula(name)
	}
	if name == "Symbol" || name == "Float" {
		text := p.text()
		for !p.failed && !p.accept(")") { // assumptions, or the precision
			p.next()
		}
		if name == "Symbol" && p.symbol != nil {
			return program.IntFormula(p.symbol(text))
		}
		return program.Apply("float", p.number(text))
	}
	var args []*program.Formula
	for !p.failed && !p.accept(")") {
		args = append(args, p.conditional())
		p.accept(",")
	}
	if len(args) == 0 {
		return p.fail()
	}
	return function(name, args)
}

// function gives a call of a SymPy class, or of a function in a guard, in Python's own terms.
func function(name string, args []*program.Formula) *program.Formula {
	switch {
	case name == "Integer" || name == "Identity":
		return args[0]
	case name == "CeilDiv" && len(args) == 2:
		negated := func(f *program.Formula) *program.Formula { return program.Apply("*", integer(-1), f) }
		return negated(program.Apply("//", negated(args[0]), args[1]))
	case name == "ModularIndexing" && len(args) == 3:
		return program.Apply("%", program.Apply("//", args[0], args[1]), args[2])
	case name == "Piecewise":
		f := program.TextFormula("None")
		for i := len(args) - 1; i >= 0 && len(args[i].Args) == 2; i-- {
			f = program.Apply("if", args[i].Args[1], args[i].Args[0], f)
		}
		return f
	}
	op := pythonName(name)
	if op != "min" && op != "max" && program.Precedence(op) == 0 {
		return program.Apply(op, args...)
	}
	f := args[0]
	for _, arg := range args[1:] {
		f = program.Apply(op, f, arg)
	}
	return f
}

func pythonName(name string) string {
	switch name {
	case "Add":
		return "+"
	case "Mul":
		return "*"
	case "FloorDiv", "CleanDiv":
		return "//"
	case "Mod", "PythonMod":
		return "%"
	case "IntTrueDiv", "FloatTrueDiv", "Rational":
		return "/"
	case "Pow", "PowByNatural", "FloatPow":
		return "**"
	case "Min", "torch.sym_min":
		return "min"
	case "Max", "torch.sym_max":
		return "max"
	case "ToFloat", "torch.sym_float":
		return "float"
	case "TruncToInt", "torch.sym_int", "int":
		return "math.trunc"
	case "FloorToInt", "floor":
		return "math.floor"
	case "CeilToInt", "ceiling":
		return "math.ceil"
	case "RoundToInt":
		return "round"
	case "OpaqueUnaryFn_sqrt", "torch._sym_sqrt":
		return "math.sqrt"
	case "Where", "torch.sym_ite":
		return "if"
	case "And", "Or", "Not", "Abs":
		return strings.ToLower(name)
	case "torch.sym_not":
		return "not"
	case "Equality":
		return "=="
	case "Unequality":
		return "!="
	case "LessThan":
		return "<="
	case "GreaterThan":
		return ">="
	case "StrictLessThan":
		return "<"
	case "StrictGreaterThan":
		return ">"
	}
	return name
}
