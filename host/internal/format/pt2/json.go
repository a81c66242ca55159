package pt2

import (
	"bytes"
	"fmt"
	"iter"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// scanner pulls values out of JSON as its caller asks for them. Most of a program's text is repeated or of no use,
// which a decoder that fills structs could not exploit. After a failure the scanner returns only zero values.
type scanner struct {
	tokens *jsontext.Decoder
	err    error
	// texts holds each distinct string, by its quoted form. Keys, names and stack traces all repeat.
	texts map[string]string
}

// maxJSONDepth bounds recursion. Each subgraph takes seven levels.
const maxJSONDepth = 8 * (maxNesting + 4)

func newScanner(data []byte) scanner {
	return scanner{tokens: tokenize(data), texts: map[string]string{}}
}

func tokenize(data []byte) *jsontext.Decoder {
	// Python writes a lone surrogate in a file name as it is.
	return jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *scanner) expected(what string) {
	s.fail(fmt.Errorf("expected %s at byte %d", what, s.tokens.InputOffset()))
}

// peek gives the kind of the next token, or 0 if there is none.
func (s *scanner) peek() jsontext.Kind {
	if s.err != nil {
		return 0
	}
	kind := s.tokens.PeekKind()
	if kind == 0 {
		s.next() // which says what is wrong
	}
	return kind
}

func (s *scanner) next() {
	_, err := s.tokens.ReadToken()
	s.fail(err)
}

// accept passes over the next token if it is of this kind.
func (s *scanner) accept(kind jsontext.Kind) bool {
	if s.peek() != kind {
		return false
	}
	s.next()
	return true
}

func (s *scanner) null() bool { return s.accept('n') }

// members yields once for each member of an object or an array. Null has none.
func (s *scanner) members(left, right jsontext.Kind) func(func() bool) {
	return func(yield func() bool) {
		if s.null() {
			return
		}
		if !s.accept(left) {
			s.expected(left.String())
		} else if s.tokens.StackDepth() > maxJSONDepth {
			s.fail(tooDeep())
		}
		for !s.accept(right) && s.err == nil {
			if !yield() {
				return
			}
		}
	}
}

// items yields once for each item of an array. The caller reads or skips it.
func (s *scanner) items() func(func() bool) { return s.members('[', ']') }

// fields yields the keys of an object. The caller reads or skips each value.
func (s *scanner) fields() iter.Seq[string] {
	return func(yield func(string) bool) {
		for range s.members('{', '}') {
			if !yield(s.string()) {
				return
			}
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

// skip passes over a value and returns its text, which lasts until the next call.
func (s *scanner) skip() []byte {
	if s.err != nil {
		return nil
	}
	value, err := s.tokens.ReadValue()
	s.fail(err)
	return value
}

// string reads a string. Null is an empty one.
func (s *scanner) string() string {
	quoted := s.skip()
	text, ok := s.texts[string(quoted)]
	if ok || string(quoted) == "null" {
		return text
	}
	if !bytes.HasPrefix(quoted, []byte(`"`)) {
		s.expected("a string")
		return ""
	}
	unquoted, _ := jsontext.AppendUnquote(nil, quoted) // invalid UTF-8 is replaced, and the rest has been checked
	text = string(unquoted)
	s.texts[string(quoted)] = text
	return text
}

func (s *scanner) int() int64 {
	n, err := strconv.ParseInt(string(s.skip()), 10, 64)
	if err != nil {
		s.expected("a 64-bit integer")
	}
	return n
}

// float also reads "Infinity", "-Infinity" and "NaN".
func (s *scanner) float() float64 {
	v, err := strconv.ParseFloat(string(bytes.Trim(s.skip(), `"`)), 64)
	if err != nil {
		s.expected("a number")
	}
	return v
}

func (s *scanner) bool() bool {
	if s.accept('t') {
		return true
	}
	if !s.accept('f') {
		s.expected("true or false")
	}
	return false
}

// memo holds decoded values of one kind, by their text.
type memo[T any] map[string]T

// read takes the next value, and passes it through decode unless its text is known.
func (m *memo[T]) read(s *scanner, decode func() T) T {
	text := s.skip()
	value, ok := (*m)[string(text)]
	if ok {
		return value
	}
	key, outer := string(text), s.tokens
	s.tokens = tokenize([]byte(key))
	if value, s.tokens = decode(), outer; *m == nil {
		*m = memo[T]{}
	}
	(*m)[key] = value
	return value
}
