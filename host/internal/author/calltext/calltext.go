// Package calltext reads a call of an operator, or a small graph of them, as plugin authors write it:
//
//	aten::topk(x: f32[B,8], k=2, largest=False) -> 2
//	Reshape(x: f32[B,6], shape: i64[2]=[B,-1])
//	Mul(y: Relu(x: f32[B,8]), Sigmoid(y)); Neg(y)
//
// It knows only the syntax. What the operator and its arguments mean is for package trial.
package calltext

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/sym"
)

const (
	maxDepth   = 64
	maxResults = 4096
)

// Call is a call as it was written.
type Call struct {
	// Label is the y of "y: Relu(x)". It may be empty.
	Label string
	Op    string
	// Version is the N of "domain::Op@N", or 0.
	Version int
	Args    []Arg
	// Results is the N of "-> N", or -1.
	Results int
	// Ended is set if a semicolon follows it.
	Ended bool
}

// Output is a result of a call with a label, written as "label.1". The label alone is read as a sym.Expr.
type Output struct {
	Of    string
	Index int
}

// IsGraph reports whether the text had a semicolon or a nested call.
func IsGraph(calls []*Call) bool {
	return calls[0].Ended || slices.ContainsFunc(calls[0].Args, func(arg Arg) bool { _, nested := arg.Value.(*Call); return nested })
}

// Arg is one argument. Name is set if it was written as name=value.
type Arg struct {
	Name string
	// Value is nil, an int64, float64, bool, string, dtype.Type, sym.Expr, *Tensor, *Call or Output, or a []any of those.
	Value any
}

// parser reads by recursive descent. After a failure it sees the end of the text.
type parser struct {
	text, rest string
	unknowns   int
	// generated counts the elements that were not spelled out.
	generated int64
	err       error
}

var (
	// nestedCall tells an operator from the functions of sizes, such as min, by its domain or its capital.
	nestedCall = regexp.MustCompile(`^([\w.-]+::[\w.]+|[A-Z]\w*)\s*[@(]`)
	output     = regexp.MustCompile(`^([A-Za-z_]\w*)\.\d`)
)

// Parse reads one call, or several with semicolons between them. Its error gives the place.
func Parse(text string) ([]*Call, error) {
	p := &parser{text: text, rest: text}
	var calls []*Call
	for more := true; more; more = p.rest != "" {
		c := p.call(p.label(), 0)
		c.Ended, calls = p.accept(";"), append(calls, c)
		if p.skipSpace(); p.rest != "" && !c.Ended {
			p.fail("expected the end of the call, or -> and the number of results")
		}
	}
	return calls, p.err
}

func (p *parser) call(label string, depth int) *Call {
	c := &Call{Label: label, Op: p.take(func(r rune) bool { return isNameRune(r) || strings.ContainsRune(":.-", r) }), Results: -1}
	if c.Op == "" {
		p.fail("expected the name of an operator")
	}
	if p.accept("@") {
		c.Version = p.count(math.MaxInt32)
	}
	p.expect("(")
	p.items(")", func() { c.Args = append(c.Args, Arg{Name: p.nameBefore("="), Value: p.value(depth)}) })
	if p.accept("->") {
		c.Results = p.count(maxResults)
	}
	return c
}

// label reads a name and a colon, unless they start an operator's namespace.
func (p *parser) label() string {
	if ahead := *p; ahead.nameBefore("::") != "" {
		return ""
	}
	return p.nameBefore(":")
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
		p.fail("lists and calls are nested more than %d deep", maxDepth)
		return nil
	}
	label := p.label()
	if p.skipSpace(); nestedCall.MatchString(p.rest) {
		return p.call(label, depth+1)
	} else if label != "" || p.atType() {
		return p.tensor(label)
	} else if parts := output.FindStringSubmatch(p.rest); parts != nil {
		p.expect(parts[1] + ".")
		return Output{Of: parts[1], Index: p.count(maxResults)}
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
