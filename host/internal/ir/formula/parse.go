package formula

import (
	"strconv"
	"strings"

	"github.com/opdock/opdock/sdk/sym"
)

// maxTokens bounds one expression. docs/export.md states it.
const maxTokens = 1 << 16

// Names says what the names in an expression stand for. Any of the functions may be nil.
type Names struct {
	// Symbol gives the symbol of a name in a size.
	Symbol func(name string) sym.Expr
	// Bare gives the value of a name that stands alone, as in a guard that an export has printed.
	Bare func(name string) sym.Expr
	// Path gives what a name followed by keys and attributes means, as in L['x'].size()[1]. It may return nil.
	Path func(path []string) *Formula
}

// Parse reads a Python expression: a guard, or a size, which is nested calls of SymPy's classes.
// It returns nil for a text that it cannot read, or that is past the limit.
func Parse(text string, names Names) *Formula {
	p := &parser{Names: names, rest: text}
	f := p.conditional()
	if p.failed || strings.TrimSpace(p.rest) != "" {
		return nil
	}
	return f
}

// After a failure, a parser sees the end of the text.
type parser struct {
	Names
	rest   string
	terms  int
	failed bool
}

func (p *parser) fail() *Formula {
	p.rest, p.failed = "", true
	return Text("")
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
	case len(text) > 1 && precedence(text[:2]) > 0:
		return text[:2]
	}
	return text[:1]
}

func (p *parser) next() string {
	token := p.peek()
	p.rest = p.rest[len(token):]
	if p.terms++; token == "" || p.terms > maxTokens {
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

func (p *parser) conditional() *Formula {
	f := p.binary(0)
	if !p.accept("if") {
		return f
	}
	condition := p.binary(0)
	p.expect("else")
	return Apply("if", condition, f, p.conditional())
}

// binary reads operators that bind more tightly than outer.
func (p *parser) binary(outer int) *Formula {
	f := p.unary()
	var compared *Formula // the middle of a <= b <= c
	for {
		level := precedence(p.peek())
		if level <= outer {
			return f
		}
		op := p.next()
		if op == "**" {
			level--
		}
		right := p.binary(level)
		switch {
		case level != precedence("=="):
			f, compared = Apply(op, f, right), nil
		case compared != nil:
			f, compared = Apply("and", f, Apply(op, compared, right)), right
		default:
			f, compared = Apply(op, f, right), right
		}
	}
}

func integer(n int64) *Formula { return Int(sym.Int(n)) }

func (p *parser) unary() *Formula {
	switch token := p.next(); {
	case p.failed:
		return p.fail()
	case token == "not":
		return Apply("not", p.binary(precedence("and")))
	case token == "-":
		return Apply("*", integer(-1), p.binary(precedence("*")))
	case token == "(":
		f := p.conditional()
		p.expect(")")
		return f
	case token == "True" || token == "true":
		return integer(1)
	case token == "False" || token == "false":
		return integer(0)
	case isNameByte(token[0]) && p.Path != nil && p.peek() == "[":
		return p.path(token)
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

func (p *parser) number(text string) *Formula {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return integer(n)
	}
	if v, err := strconv.ParseFloat(text, 64); err == nil {
		return Float(v)
	}
	return p.fail()
}

func (p *parser) text() string { return strings.Trim(p.next(), `'"`) }

// path reads the keys and attributes that follow a name.
func (p *parser) path(name string) *Formula {
	path := []string{name}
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
			if f := p.Path(path); f != nil {
				return f
			}
			return p.fail()
		}
	}
}

func (p *parser) call(name string) *Formula {
	if !p.accept("(") {
		if p.Bare != nil {
			return Int(p.Bare(name))
		}
		return Text(name)
	}
	if name == "Symbol" || name == "Float" {
		text := p.text()
		for !p.failed && !p.accept(")") { // assumptions, or the precision
			p.next()
		}
		if name == "Symbol" && p.Symbol != nil {
			return Int(p.Symbol(text))
		}
		return Apply("float", p.number(text))
	}
	var args []*Formula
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
func function(name string, args []*Formula) *Formula {
	switch {
	case name == "Integer" || name == "Identity":
		return args[0]
	case name == "CeilDiv" && len(args) == 2:
		negated := func(f *Formula) *Formula { return Apply("*", integer(-1), f) }
		return negated(Apply("//", negated(args[0]), args[1]))
	case name == "ModularIndexing" && len(args) == 3:
		return Apply("%", Apply("//", args[0], args[1]), args[2])
	case name == "Piecewise":
		f := Text("None")
		for i := len(args) - 1; i >= 0 && len(args[i].Args) == 2; i-- {
			f = Apply("if", args[i].Args[1], args[i].Args[0], f)
		}
		return f
	}
	op := pythonName(name)
	if op != "min" && op != "max" && precedence(op) == 0 {
		return Apply(op, args...)
	}
	f := args[0]
	for _, arg := range args[1:] {
		f = Apply(op, f, arg)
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
