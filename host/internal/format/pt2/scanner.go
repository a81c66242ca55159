package pt2

import (
	"encoding/json"
	"fmt"
	"iter"
	"strconv"
	"strings"
)

// scanner pulls values out of JSON text without copying it. Decoding is the largest cost of an export, and
// most of a program's text is repeated or of no use, which a decoder that fills structs cannot exploit.
// After a failure the scanner sees the end of the text, and returns zero values.
type scanner struct {
	text  string
	at    int
	depth int
	err   error
}

// maxJSONDepth bounds recursion. Each subgraph takes seven levels.
const maxJSONDepth = 8 * (maxNesting + 4)

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.at = len(s.text)
}

func (s *scanner) expected(what string) { s.fail(fmt.Errorf("expected %s at byte %d", what, s.at)) }

// peek gives the first byte of the next token, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c > ' ' {
			return c
		}
	}
	return 0
}

func (s *scanner) accept(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *scanner) expect(c byte) {
	if !s.accept(c) {
		s.expected(strconv.QuoteRune(rune(c)))
	}
}

func (s *scanner) null() bool {
	if s.peek() != 'n' || !strings.HasPrefix(s.text[s.at:], "null") {
		return false
	}
	s.at += len("null")
	return true
}

// open starts an object or an array, and reports whether it has content. Null has none.
func (s *scanner) open(left, right byte) bool {
	if s.null() {
		return false
	}
	if s.expect(left); s.accept(right) {
		return false
	}
	if s.depth++; s.depth > maxJSONDepth {
		s.fail(tooDeep())
	}
	return s.err == nil
}

func (s *scanner) more(right byte) bool {
	if s.accept(',') {
		return true
	}
	s.expect(right)
	s.depth--
	return false
}

// fields yields the keys of an object. The caller reads or skips each value.
func (s *scanner) fields() iter.Seq[string] {
	return func(yield func(string) bool) {
		for more := s.open('{', '}'); more && yield(s.key()); {
			more = s.more('}')
		}
	}
}

// items yields once for each item of an array. The caller reads or skips it.
func (s *scanner) items() func(func() bool) {
	return func(yield func() bool) {
		for more := s.open('[', ']'); more && yield(); {
			more = s.more(']')
		}
	}
}

// field reads one field of an object with read, and skips the others.
func (s *scanner) field(name string, read func()) {
	for key := range s.fields() {
		if key == name {
			read()
		} else {
			s.skip()
		}
	}
}

func (s *scanner) key() string {
	key := s.string()
	s.expect(':')
	return key
}

// quoted gives a string as it is written, with its quotes and escapes.
func (s *scanner) quoted() string {
	if s.peek() == '"' {
		for end := s.at + 1; ; end++ {
			next := strings.IndexByte(s.text[end:], '"')
			if next < 0 {
				break
			}
			end += next
			backslashes := 0
			for s.text[end-1-backslashes] == '\\' {
				backslashes++
			}
			if backslashes%2 == 0 {
				text := s.text[s.at : end+1]
				s.at = end + 1
				return text
			}
		}
	}
	s.expected("a string")
	return `""`
}

// string reads a string. Null is an empty one.
func (s *scanner) string() string {
	if s.null() {
		return ""
	}
	quoted := s.quoted()
	if strings.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var text string
	if json.Unmarshal([]byte(quoted), &text) != nil {
		s.expected("a valid string")
	}
	return text
}

// word reads a number, true, false or null.
func (s *scanner) word() string {
	s.peek()
	start := s.at
	for ; s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c <= ' ' || c == ',' || c == '}' || c == ']' {
			break
		}
	}
	if s.at == start {
		s.expected("a value")
	}
	return s.text[start:s.at]
}

func (s *scanner) int() int64 {
	n, err := strconv.ParseInt(s.word(), 10, 64)
	if err != nil {
		s.expected("a 64-bit integer")
	}
	return n
}

// float also reads "Infinity", "-Infinity" and "NaN".
func (s *scanner) float() float64 {
	v, err := strconv.ParseFloat(strings.Trim(s.word(), `"`), 64)
	if err != nil {
		s.expected("a number")
	}
	return v
}

func (s *scanner) bool() bool {
	word := s.word()
	if word != "true" && word != "false" {
		s.expected("true or false")
	}
	return word == "true"
}

// skip passes over a value and returns its text. It only matches brackets and quotes.
func (s *scanner) skip() string {
	switch s.peek() {
	case '"':
		return s.quoted()
	case '{', '[':
	default:
		return s.word()
	}
	text, start, depth := s.text, s.at, 0
	for i := start; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth == 0 {
				s.at = i + 1
				return text[start:s.at]
			}
		}
	}
	s.expected("a closed object or array")
	return ""
}

// memo decodes values of one kind, each distinct text once.
type memo[T any] struct {
	known map[string]T
	// recent holds the last distinct texts. Comparing with them is far cheaper than finding a value's end.
	recent [8]struct {
		text  string
		value T
	}
	next int
}

// read takes the next value, which must be a string or an object, through decode unless its text is known.
func (m *memo[T]) read(s *scanner, decode func() T) T {
	s.peek()
	start := s.at
	for i := range m.recent {
		if r := &m.recent[i]; r.text != "" && strings.HasPrefix(s.text[start:], r.text) {
			s.at += len(r.text)
			return r.value
		}
	}
	text := s.skip()
	value, ok := m.known[text]
	if !ok {
		if s.err == nil {
			s.at = start
		}
		if value = decode(); m.known == nil {
			m.known = map[string]T{}
		}
		m.known[text] = value
	}
	m.recent[m.next].text, m.recent[m.next].value = text, value
	m.next = (m.next + 1) % len(m.recent)
	return value
}
