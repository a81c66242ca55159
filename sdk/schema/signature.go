package schema

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// maxListLen bounds the N of int[N], to which a default is expanded.
const maxListLen = 1024

// ParseSignature reads PyTorch schema text such as
// "acme::rms_gate(Tensor x, Tensor? gate=None, *, float eps=1e-06) -> Tensor".
func ParseSignature(text string) (*Signature, error) {
	s, err := parseSignature(strings.TrimSpace(text))
	if err != nil {
		return nil, fmt.Errorf("schema %q: %w", text, err)
	}
	return s, nil
}

// Declared reads the schema that a rule declares for the operator of that name. The text may leave the name out.
func Declared(name, text string) (*Signature, error) {
	return ParseSignature(name + text[max(strings.IndexByte(text, '('), 0):])
}

func parseSignature(text string) (*Signature, error) {
	full := fullName(text)
	name, overload, dotted := strings.Cut(strings.TrimSpace(full), ".")
	if namespace, op, _ := strings.Cut(name, "::"); !isName(namespace) || !isName(op) || dotted && !isName(overload) {
		return nil, errors.New("it must start with namespace::name or namespace::name.overload")
	}
	args, rest, ok := cutGroup(text[len(full):], '(', ')')
	if !ok {
		return nil, errors.New("the arguments must be in balanced parentheses")
	}
	returns, ok := strings.CutPrefix(rest, "->")
	returns = strings.TrimSpace(returns)
	if !ok || returns == "" {
		return nil, errors.New(`"->" and the results must follow the arguments; write "-> ()" for none`)
	}
	if inner, rest, ok := cutGroup(returns, '(', ')'); ok && rest == "" {
		returns = inner
	}

	s := &Signature{Name: name, Overload: overload}
	keywordOnly := false
	seen := map[string]bool{}
	for _, item := range splitItems(args) {
		if item == "*" {
			keywordOnly = true
			continue
		}
		a, err := parseArg(item)
		if err == nil && (a.Name == "" || seen[a.Name]) {
			err = errors.New("it needs a type and a name of its own")
		}
		if err != nil {
			return nil, fmt.Errorf("argument %q: %w", item, err)
		}
		a.KeywordOnly, seen[a.Name] = keywordOnly, true
		s.Args = append(s.Args, a)
	}
	for _, item := range splitItems(returns) {
		a, err := parseArg(item)
		if err != nil {
			return nil, fmt.Errorf("result %q: %w", item, err)
		}
		s.Returns = append(s.Returns, a)
	}
	return s, nil
}

// parseArg reads "type [name[=default]]".
func parseArg(text string) (Arg, error) {
	text, value, hasDefault := strings.Cut(text, "=")
	rest := strings.TrimLeftFunc(text, func(r rune) bool { return isNameRune(r) || r == '.' })
	a := Arg{Type: text[:len(text)-len(rest)], HasDefault: hasDefault}
	if strings.Trim(a.Type, ".") == "" {
		return a, errors.New("it must start with a type")
	}
	var err error
	for rest = strings.TrimSpace(rest); rest != "" && !isName(rest); rest = strings.TrimSpace(rest) {
		if rest, err = a.readSuffix(rest); err != nil {
			return a, err
		}
	}
	a.Name = rest
	if hasDefault {
		a.Default, err = a.parseDefault(strings.TrimSpace(value))
	}
	return a, err
}

// readSuffix applies the first of a type's marks, one of ? ! [N] and (alias), and returns what follows it.
func (a *Arg) readSuffix(text string) (string, error) {
	if rest, ok := strings.CutPrefix(text, "?"); ok {
		a.Optional = true
		return rest, nil
	}
	if rest, ok := strings.CutPrefix(text, "!"); ok {
		a.Aliased, a.Written = true, true
		return rest, nil
	}
	if alias, rest, ok := cutGroup(text, '(', ')'); ok {
		if a.Type == "Dict" {
			return "", errors.New("dictionaries are not supported")
		}
		a.Aliased, a.Written = true, a.Written || strings.Contains(alias, "!")
		return rest, nil
	}
	size, rest, ok := cutGroup(text, '[', ']')
	if !ok {
		return "", fmt.Errorf("unexpected %q", text)
	}
	if a.List {
		a.Type += "[]"
	}
	a.List, a.Len, a.OptionalItems, a.Optional = true, 0, a.Optional, false
	if size != "" {
		var err error
		if a.Len, err = strconv.Atoi(size); err != nil || a.Len < 0 || a.Len > maxListLen {
			return "", fmt.Errorf("a list's length must be a number up to %d", maxListLen)
		}
	}
	return rest, nil
}

func isNameRune(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

func isName(text string) bool { return text != "" && strings.TrimLeftFunc(text, isNameRune) == "" }

// indexOutside is the position of the first c that is outside brackets and quotes, or -1.
func indexOutside(text string, c byte) int {
	var quote byte
	depth := 0
	for i := 0; i < len(text); i++ {
		switch b := text[i]; {
		case quote != 0 && b == '\\':
			i++
		case quote != 0:
			if b == quote {
				quote = 0
			}
		case depth == 0 && b == c:
			return i
		case b == '"' || b == '\'':
			quote = b
		case b == '(' || b == '[':
			depth++
		case b == ')' || b == ']':
			depth--
		}
	}
	return -1
}

// cutGroup splits text that starts with a bracket into what the bracket holds and what follows it.
func cutGroup(text string, left, right byte) (inner, rest string, ok bool) {
	if text == "" || text[0] != left {
		return "", "", false
	}
	end := 1 + indexOutside(text[1:], right)
	if end == 0 {
		return "", "", false
	}
	return strings.TrimSpace(text[1:end]), strings.TrimSpace(text[end+1:]), true
}

// splitItems splits at the commas that are outside brackets and quotes.
func splitItems(text string) []string {
	if text == "" {
		return nil
	}
	var items []string
	for {
		end := indexOutside(text, ',')
		if end < 0 {
			return append(items, strings.TrimSpace(text))
		}
		items, text = append(items, strings.TrimSpace(text[:end])), text[end+1:]
	}
}
