package sym

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// maxFactors limits the numbers, names, signs, calls and parentheses in a text, and so its depth.
// The text of any expression under the size cap has fewer.
const maxFactors = 4 * maxSize

// Parse reads a dim as files hold it: what [Expr.String] writes, and what other tools do, such as
// floor(h/2 - 1/2), Min(6, s), Mod(s, 8) and s**2. Any other text is one name. The function symbol
// gives the expression for a name; nil means [Var].
func Parse(text string, symbol func(name string) Expr) Expr {
	if symbol == nil {
		symbol = Var
	}
	if isIdentifier(text) {
		return symbol(text)
	}
	// A dry run keeps symbol from seeing the words of a text that turns out to be one name.
	dry := parser{rest: text, symbol: func(name string) Expr { return VarIn(name, NegInf, PosInf) }, dry: true}
	if !dry.all().IsUnknown() {
		p := parser{rest: text, symbol: symbol}
		if e := p.all(); !e.IsUnknown() {
			return e
		}
	}
	return symbol(text)
}

// Decode reads the text of [Expr.Encode]. It is safe on any text, and the result is canonical.
func Decode(text string) (Expr, error) {
	if isIdentifier(text) {
		return Var(text), nil
	}
	if digits := strings.TrimPrefix(text, "-"); digits != "" && digitsLen(digits) == len(digits) {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return Int(n), nil
		}
	}
	p := parser{rest: text, syntax: lossless}
	e := p.all()
	if p.problem != "" {
		return Unknown(), fmt.Errorf("invalid expression %.60q: %s at byte %d", text, p.problem, len(text)-p.left)
	}
	return e, nil
}

// parser reads both syntaxes by recursive descent. After a failure it sees the end of the text.
type parser struct {
	rest    string
	syntax  syntax
	symbol  func(name string) Expr
	dry     bool // only the form of the text counts
	factors int
	problem string
	left    int // bytes unread at the problem
}

func (p *parser) fail(problem string) ratio {
	if p.problem == "" {
		p.problem, p.left = problem, len(p.rest)
	}
	p.rest = ""
	return whole(Unknown())
}

func (p *parser) skipSpace() {
	for p.rest != "" && (p.rest[0] == ' ' || p.rest[0] == '\t') {
		p.rest = p.rest[1:]
	}
}

func (p *parser) accept(token string) (found bool) {
	p.skipSpace()
	p.rest, found = strings.CutPrefix(p.rest, token)
	return found
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.fail("expected " + token)
	}
}

// all reads the text to its end, and gives Unknown after a failure.
func (p *parser) all() Expr {
	e := p.integer(p.sum())
	if p.skipSpace(); p.rest != "" {
		p.fail("expected an operator")
	}
	if p.problem != "" {
		return Unknown()
	}
	return e
}

func (p *parser) integer(r ratio) Expr {
	if r.den.Is(1) {
		return r.num
	}
	e, ok := r.num.ExactDiv(r.den)
	if !ok {
		p.fail("not an integer")
	}
	return e
}

// leastText is the one integer whose digits alone do not fit in an int64.
const leastText = "-9223372036854775808"

// atLeastInteger reports whether the text goes on with leastText as a term of its own.
func (p *parser) atLeastInteger() bool {
	p.skipSpace()
	after, ok := strings.CutPrefix(p.rest, leastText)
	return ok && (after == "" || strings.ContainsRune("+-,)", rune(after[0])))
}

func (p *parser) sum() ratio {
	r := p.product()
	for {
		switch {
		case p.atLeastInteger(), p.accept("+"):
			r = r.combine(Expr.Add, p.product())
		case p.accept("-"):
			r = r.combine(Expr.Sub, p.product())
		default:
			return r
		}
	}
}

func (p *parser) product() ratio {
	r := p.factor(true)
	for {
		switch {
		case p.accept("*"):
			r = r.mul(p.factor(true))
		case p.accept("//"):
			r = r.mul(p.factor(false).inverse())
			r = whole(r.num.FloorDiv(r.den))
		case p.syntax == python && p.accept("/"):
			r = r.mul(p.factor(false).inverse())
		case p.syntax == python && p.accept("%"):
			r = r.combine(Expr.Mod, p.factor(false))
		default:
			return r
		}
	}
}

// factor reads a signed power. If it is multiplied, not divided by, it may take the next factor
// too, to make a broadcast.
func (p *parser) factor(multiplied bool) ratio {
	if p.factors++; p.factors > maxFactors {
		return p.fail("too large")
	}
	switch {
	case p.atLeastInteger():
		p.accept(leastText)
		return whole(Int(math.MinInt64))
	case p.accept("-"):
		return p.factor(multiplied).mul(whole(Int(-1)))
	}
	base := p.primary(multiplied)
	if p.syntax != python || !p.accept("**") {
		return base
	}
	exponent := p.integer(p.factor(false))
	power := ratio{base.num.Pow(exponent), base.den.Pow(exponent)}
	if power.num.IsUnknown() {
		return p.fail("unsupported power")
	}
	return power
}

func (p *parser) primary(multiplied bool) ratio {
	if p.accept("(") {
		r := p.sum()
		p.expect(")")
		return r
	}
	if count := digitsLen(p.rest); count > 1 && p.rest[0] == '0' {
		return p.fail("leading zero")
	} else if count > 0 {
		return whole(Int(p.number(0)))
	}
	name := p.rest[:identifierLen(p.rest)]
	p.rest = p.rest[len(name):]
	switch {
	case name != "" && p.accept("("):
		return whole(p.call(name, multiplied))
	case name != "" && p.syntax == python:
		return whole(p.symbol(name))
	case name == "":
		if p.syntax == python || !strings.HasPrefix(p.rest, `"`) {
			return p.fail("expected a number or a name")
		}
		quoted, err := strconv.QuotedPrefix(p.rest)
		if err == nil {
			name, err = strconv.Unquote(quoted)
		}
		if err != nil {
			return p.fail("bad quoted name")
		}
		p.rest = p.rest[len(quoted):]
	}
	return whole(p.ranged(name))
}

func (p *parser) ranged(name string) Expr {
	if !p.accept("[") {
		return Var(name)
	}
	lo := p.number(NegInf)
	p.expect(":")
	hi := p.number(PosInf)
	if p.expect("]"); lo > hi {
		p.fail("empty range")
	}
	return VarIn(name, lo, hi)
}

// number reads an integer, or returns absent if there is none.
func (p *parser) number(absent int64) int64 {
	digits := strings.TrimPrefix(p.rest, "-")
	count := digitsLen(digits)
	if count == 0 {
		return absent
	}
	end := len(p.rest) - len(digits) + count
	n, err := strconv.ParseInt(p.rest[:end], 10, 64)
	if err != nil {
		p.fail("integer out of range")
		return 0
	}
	p.rest = p.rest[end:]
	return n
}

func digitsLen(text string) int {
	n := 0
	for n < len(text) && '0' <= text[n] && text[n] <= '9' {
		n++
	}
	return n
}

// call reads what follows the opening parenthesis.
func (p *parser) call(name string, multiplied bool) Expr {
	if p.syntax == python {
		return p.pythonCall(strings.ToLower(name), multiplied)
	}
	switch name {
	case "min":
		return p.apply(KindMin, p.arguments())
	case "max":
		return p.apply(KindMax, p.arguments())
	case "broadcast":
		return p.apply(KindBroadcast, p.arguments())
	case "unknown":
		p.expect(")")
		return Unknown()
	}
	return p.fail("unknown function").num
}

func (p *parser) pythonCall(name string, multiplied bool) Expr {
	switch name {
	case "min":
		return p.apply(KindMin, p.arguments())
	case "max":
		args := p.arguments()
		if multiplied {
			if e, ok := p.broadcastOf(args); ok {
				return e
			}
		}
		return p.apply(KindMax, args)
	case "floor":
		r := p.sum()
		p.expect(")")
		return r.num.FloorDiv(r.den)
	case "ceil", "ceiling":
		r := p.sum()
		p.expect(")")
		return r.num.CeilDiv(r.den)
	case "floordiv":
		return p.binary(Expr.FloorDiv)
	case "ceildiv":
		return p.binary(Expr.CeilDiv)
	case "mod", "pythonmod":
		return p.binary(Expr.Mod)
	}
	return p.fail("unknown function").num
}

func (p *parser) apply(kind AtomKind, args []Expr) Expr {
	if p.dry && !slices.ContainsFunc(args, Expr.IsUnknown) {
		return p.symbol(strconv.Itoa(p.factors)) // a stand-in, to spare the proofs
	}
	return Atom{Kind: kind, Args: args}.Expr()
}

func (p *parser) binary(op func(a, b Expr) Expr) Expr {
	args := p.arguments()
	if len(args) != 2 {
		return p.fail("expected two arguments").num
	}
	return op(args[0], args[1])
}

func (p *parser) arguments() []Expr {
	args := []Expr{p.integer(p.sum())}
	for p.accept(",") {
		args = append(args, p.integer(p.sum()))
	}
	p.expect(")")
	return args
}

// broadcastOf reads the *min(1,args) that makes max(args) a broadcast. It does so only where that
// is the text of the atom: max(2,s)*min(1,2,s) is not 2 unless s is known to broadcast.
func (p *parser) broadcastOf(args []Expr) (Expr, bool) {
	ahead := *p
	if p.dry || !ahead.accept("*") || !ahead.accept("min(") || !ahead.accept("1") || !ahead.accept(",") {
		return Expr{}, false
	}
	if EqualAll(args, ahead.arguments()) && ahead.problem == "" && !ahead.accept("**") {
		e := broadcast(args...)
		if a := e.atom(); a != nil && a.Kind == KindBroadcast && len(a.Args) == len(args) {
			*p = ahead
			return e, true
		}
	}
	p.factors = ahead.factors // reading twice counts twice, or nesting would take exponential time
	return Expr{}, false
}

// ratio is the exact value of a text with true division, until floor or ceiling rounds it.
type ratio struct{ num, den Expr }

func whole(e Expr) ratio { return ratio{e, Int(1)} }

func (r ratio) inverse() ratio { return ratio{r.den, r.num} }

func (r ratio) mul(o ratio) ratio { return ratio{r.num.Mul(o.num), r.den.Mul(o.den)} }

// combine applies +, - or % over a common denominator.
func (r ratio) combine(op func(a, b Expr) Expr, o ratio) ratio {
	if r.den.Equal(o.den) {
		return ratio{op(r.num, o.num), r.den}
	}
	return ratio{op(r.num.Mul(o.den), o.num.Mul(r.den)), r.den.Mul(o.den)}
}
