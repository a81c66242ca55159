// Package calltext reads one call of an operator as plugin authors write it:
//
//	aten::topk(x: f32[B,8], k=2, largest=False) -> 2
//	Reshape(x: f32[B,6], shape: i64[2]=[B,-1])
//
// It knows only the syntax. What the operator and its arguments mean is for package trial.
package calltext

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/sym"
)

const (
	maxDepth   = 16
	maxResults = 4096
)

// Call is a call as it was written.
type Call struct {
	Op string
	// Version is the N of "domain::Op@N", or 0.
	Version int
	Args    []Arg
	// Results is the N of "-> N", or -1.
	Results int
}

// Arg is one argument. Name is set if it was written as name=value.
type Arg struct {
	Name string
	// Value is nil, an int64, float64, bool, string, dtype.Type, sym.Expr or *Tensor, or a []any of those.
	Value any
}

// parser reads by recursive descent. After a failure it sees the end of the text.
type parser struct {
	text, rest string
	unknowns   int
	err        error
}

// Parse reads a call. Its error gives the place.
func Parse(text string) (*Call, error) {
	p := &parser{text: text, rest: text}
	c := &Call{Op: p.take(func(r rune) bool { return isNameRune(r) || strings.ContainsRune(":.-", r) }), Results: -1}
	if c.Op == "" {
		p.fail("expected the name of an operator")
	}
	if p.accept("@") {
		c.Version = p.count(math.MaxInt32)
	}
	p.expect("(")
	p.items(")", func() { c.Args = append(c.Args, Arg{Name: p.nameBefore("="), Value: p.value(0)}) })
	if p.accept("->") {
		c.Results = p.count(maxResults)
	}
	if p.skipSpace(); p.rest != "" {
		p.fail("expected the end of the call, or -> and the number of results")
	}
	return c, p.err
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		place := "at its end"
		if p.rest != "" {
			place = fmt.Sprintf("at character %d: %.40s", len([]rune(p.text[:len(p.text)-len(p.rest)]))+1, p.rest)
		}
		p.err = diag.Errorf("cannot read the call: "+format, args...).Detailf("%s", place).
			Tryf("write it like aten::flip(x: f32[B,3], dims=[1])")
	}
	p.rest = ""
}

func (p *parser) skipSpace() { p.rest = strings.TrimLeftFunc(p.rest, unicode.IsSpace) }

func (p *parser) accept(token string) (found bool) {
	p.skipSpace()
	p.rest, found = strings.CutPrefix(p.rest, token)
	return found
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.fail("expected %s", token)
	}
}

func isNameRune(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

func (p *parser) take(belongs func(rune) bool) string {
	p.skipSpace()
	before := p.rest
	p.rest = strings.TrimLeftFunc(before, belongs)
	return before[:len(before)-len(p.rest)]
}

// nameBefore reads a name and a token, or nothing if that is not what comes next.
func (p *parser) nameBefore(token string) string {
	before := p.rest
	if name := p.take(isNameRune); name != "" && p.accept(token) {
		return name
	}
	p.rest = before
	return ""
}

func (p *parser) count(limit int) int {
	n, err := strconv.Atoi(p.take(unicode.IsDigit))
	if err != nil || n > limit {
		p.fail("expected a number up to %d", limit)
	}
	return n
}

// items calls item for each entry of a list, up to and including its closing token.
func (p *parser) items(closing string, item func()) {
	for p.err == nil && !p.accept(closing) {
		if item(); p.accept(closing) {
			return
		}
		if !p.accept(",") {
			p.fail("expected a comma or %s", closing)
		}
	}
}

func (p *parser) value(depth int) any {
	if depth > maxDepth {
		p.fail("lists are nested more than %d deep", maxDepth)
		return nil
	}
	if label := p.nameBefore(":"); label != "" || p.atType() {
		return p.tensor(label)
	}
	if p.accept("[") {
		list := []any{}
		p.items("]", func() { list = append(list, p.value(depth+1)) })
		return list
	}
	if strings.HasPrefix(p.rest, `"`) || strings.HasPrefix(p.rest, "'") {
		return p.quoted()
	}
	return p.scalar()
}

// quoted reads a string in double quotes, with Go's escapes, or in single quotes, with none.
func (p *parser) quoted() string {
	if rest, single := strings.CutPrefix(p.rest, "'"); single {
		if text, after, closed := strings.Cut(rest, "'"); closed {
			p.rest = after
			return text
		}
	} else if quoted, err := strconv.QuotedPrefix(p.rest); err == nil {
		text, _ := strconv.Unquote(quoted)
		p.rest = p.rest[len(quoted):]
		return text
	}
	p.fail("a string is not closed, or has a bad escape")
	return ""
}

// scalar reads up to the comma or the bracket that ends it.
func (p *parser) scalar() any {
	p.skipSpace()
	before, open := p.rest, 0
	word := strings.TrimSpace(p.take(func(r rune) bool {
		switch r {
		case '(', '[':
			open++
		case ')', ']':
			open--
		}
		return open > 0 || open == 0 && r != ','
	}))
	switch word {
	case "None":
		return nil
	case "True", "true":
		return true
	case "False", "false":
		return false
	}
	if n, err := strconv.ParseInt(word, 10, 64); err == nil {
		return n
	} else if x, err := strconv.ParseFloat(word, 64); err == nil {
		return x
	} else if t, ok := dtype.Parse(word); ok {
		return t
	}
	e, err := sym.Decode(word)
	if err != nil || e.IsUnknown() {
		p.rest = before
		p.fail("expected a number, a size, a string, None, True, False, an element type such as f32, a tensor or a list")
	}
	if n, ok := e.Const(); ok {
		return n
	}
	return e
}
