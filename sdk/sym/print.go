package sym

import (
	"strconv"
	"unicode"
)

// String returns e as it is written to files: Python syntax over the symbols' names, without
// their ranges. A lone symbol is its name, whatever that holds. Unknown is "?".
func (e Expr) String() string {
	if s, ok := e.Symbol(); ok {
		return s.Name
	}
	if e.IsUnknown() {
		return FreshMark
	}
	return string(python.expr(make([]byte, 0, 64), e))
}

const unknownText = "unknown()"

// encoding is a cached text. Expressions that differ by a constant share a poly, and so its cache.
type encoding struct {
	text  string
	terms int // the length of text without the constant
	c     int64
}

// Encode returns the lossless text of e, which [Decode] reads. Two expressions other than Unknown
// have the same text exactly if they are [Expr.Equal].
func (e Expr) Encode() string {
	switch {
	case e.p == nil:
		return strconv.FormatInt(e.c, 10)
	case e.IsUnknown():
		return unknownText
	}
	cached := e.encoding()
	if cached.c == e.c {
		return cached.text
	}
	var buf [64]byte
	text := string(e.AppendEncoded(buf[:0]))
	e.p.encoded.Store(&encoding{text, cached.terms, e.c})
	return text
}

// AppendEncoded appends the text of [Expr.Encode] to b.
func (e Expr) AppendEncoded(b []byte) []byte {
	switch {
	case e.p == nil:
		return strconv.AppendInt(b, e.c, 10)
	case e.IsUnknown():
		return append(b, unknownText...)
	}
	cached := e.encoding()
	return appendOffset(append(b, cached.text[:cached.terms]...), e.c)
}

func (e Expr) encoding() *encoding {
	cached := e.p.encoded.Load()
	if cached == nil {
		b := lossless.expr(make([]byte, 0, 64), Expr{p: e.p})
		cached = &encoding{string(appendOffset(b, e.c)), len(b), e.c}
		e.p.encoded.Store(cached)
	}
	return cached
}

// syntax is one of the two texts.
type syntax uint8

const (
	python syntax = iota
	lossless
)

func (x syntax) expr(b []byte, e Expr) []byte {
	if e.p == nil {
		return strconv.AppendInt(b, e.c, 10)
	}
	for i, t := range e.p.terms {
		if t.coef < 0 {
			b = append(b, '-')
		} else if i > 0 {
			b = append(b, '+')
		}
		coef := max(t.coef, -t.coef)
		if coef != 1 {
			b = append(strconv.AppendInt(b, coef, 10), '*')
		}
		// A leading minus binds tighter than //, and a product binds as tightly.
		alone := coef == 1 && len(t.factors) == 1 && (i > 0 || t.coef > 0)
		for j, a := range t.factors {
			if j > 0 {
				b = append(b, '*')
			}
			if a.Kind == KindFloorDiv && !alone {
				b = append(x.atom(append(b, '('), a), ')')
			} else {
				b = x.atom(b, a)
			}
		}
	}
	return appendOffset(b, e.c)
}

func appendOffset(b []byte, c int64) []byte {
	if c == 0 {
		return b
	}
	if c > 0 {
		b = append(b, '+')
	}
	return strconv.AppendInt(b, c, 10)
}

func (x syntax) atom(b []byte, a *atom) []byte {
	switch a.Kind {
	case KindSymbol:
		return x.symbol(b, a.Symbol)
	case KindFloorDiv:
		return x.operand(append(x.operand(b, a.Args[0]), "//"...), a.Args[1])
	case KindMin:
		return x.call(b, "min(", a.Args)
	case KindMax:
		return x.call(b, "max(", a.Args)
	default:
		if x == lossless {
			return x.call(b, "broadcast(", a.Args)
		}
		return x.call(x.call(b, "max(", a.Args), "*min(1,", a.Args)
	}
}

// operand writes one side of a floor division.
func (x syntax) operand(b []byte, e Expr) []byte {
	if a := e.atom(); e.p == nil && e.c >= 0 || a != nil && a.Kind != KindFloorDiv && a.Kind != KindBroadcast {
		return x.expr(b, e)
	}
	return append(x.expr(append(b, '('), e), ')')
}

func (x syntax) call(b []byte, opening string, args []Expr) []byte {
	b = append(b, opening...)
	for i, arg := range args {
		if i > 0 {
			b = append(b, ',')
		}
		b = x.expr(b, arg)
	}
	return append(b, ')')
}

func (x syntax) symbol(b []byte, s Symbol) []byte {
	switch {
	case isIdentifier(s.Name):
		b = append(b, s.Name...)
	case x == lossless:
		b = strconv.AppendQuote(b, s.Name)
	default: // the name may hold operators
		b = append(append(append(b, '('), s.Name...), ')')
	}
	if x == python || s.Min == 0 && s.Max == PosInf {
		return b
	}
	b = append(b, '[')
	if s.Min != NegInf {
		b = strconv.AppendInt(b, s.Min, 10)
	}
	b = append(b, ':')
	if s.Max != PosInf {
		b = strconv.AppendInt(b, s.Max, 10)
	}
	return append(b, ']')
}

func isIdentifier(name string) bool { return name != "" && identifierLen(name) == len(name) }

// identifierLen returns the length of the identifier that text starts with.
func identifierLen(text string) int {
	for i, r := range text {
		if r != '_' && !unicode.IsLetter(r) && (i == 0 || !unicode.IsDigit(r)) {
			return i
		}
	}
	return len(text)
}
