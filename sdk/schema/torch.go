package schema

import (
	_ "embed" // for the table
	"iter"
	"strings"
	"sync"
)

// torchTable has a line for each overload, as PyTorch prints its schema.
//
//go:embed torch.txt
var torchTable table

// pointwiseTable has a line with the full name of each pointwise overload.
//
//go:embed pointwise.txt
var pointwiseTable table

// signatures memoises Torch. It holds known operators only, so a model cannot make it grow.
var signatures sync.Map

// Signature is the schema of one overload of a PyTorch operator.
type Signature struct {
	Name     string // with its namespace: "aten::add"
	Overload string // "Tensor", or "" for the default overload
	Args     []Arg
	Returns  []Arg
}

// Arg is an argument or a result.
type Arg struct {
	Name string // results often have none
	// Type is the element type without ?, [] or alias marks: Tensor, int, SymInt, float, bool, Scalar, str,
	// ScalarType and so on. For a list of lists it is the inner list: "int[]".
	Type          string
	List          bool
	Len           int  // the N of int[N], else 0
	Optional      bool // the whole argument may be None: int[]?
	OptionalItems bool // items of the list may be None: Tensor?[]
	KeywordOnly   bool

	Aliased bool // it has an alias mark, as every written argument does
	Written bool

	HasDefault bool
	// Default is nil, int64, float64, bool, string, []int64, []float64, []string or dtype.Type. Layouts and
	// memory formats are strings. One number given for an int[N] is repeated, and booleans in a list are 0 or 1.
	Default any
}

// FullName is the name that Torch takes: "aten::add.Tensor", or "aten::flip" for a default overload.
func (s *Signature) FullName() string {
	if s.Overload == "" {
		return s.Name
	}
	return s.Name + "." + s.Overload
}

// Arg is the argument of that name, or nil.
func (s *Signature) Arg(name string) *Arg {
	for i := range s.Args {
		if s.Args[i].Name == name {
			return &s.Args[i]
		}
	}
	return nil
}

// Torch is the signature of "aten::add.Tensor" or, for a default overload, "aten::flip" or "aten::flip.default".
// It is nil if unknown.
func Torch(op string) *Signature {
	op = strings.TrimSuffix(op, ".default")
	if known, ok := signatures.Load(op); ok {
		return known.(*Signature)
	}
	for line := range torchTable.withPrefix(op + "(") {
		if name := fullName(line); name == op {
			known, _ := signatures.LoadOrStore(name, must(ParseSignature(line)))
			return known.(*Signature)
		}
	}
	return nil
}

// Pointwise reports whether an overload computes each element of its result from the same element of its tensors.
func Pointwise(op string) bool {
	op = strings.TrimSuffix(op, ".default")
	for line := range pointwiseTable.withPrefix(op) {
		return line == op
	}
	return false
}

// Overloads lists, in order, the full names of the overloads of an operator such as "aten::add".
func Overloads(name string) []string {
	var names []string
	for line := range torchTable.withPrefix(name) {
		full := fullName(line)
		if base, _, _ := strings.Cut(full, "."); base == name && strings.Contains(base, "::") {
			names = append(names, full)
		}
	}
	return names
}

// Writing yields, in order, the full name of each aten operator whose schema marks an argument as written,
// with the names of those arguments. It parses no signature, so a plugin can call it as it starts.
func Writing() iter.Seq2[string, []string] {
	return func(yield func(string, []string) bool) {
		for line := range torchTable.withPrefix("aten::") {
			var written []string
			for rest, _, _ := strings.Cut(line, ") -> "); strings.Contains(rest, "!"); {
				_, rest, _ = strings.Cut(rest, "!")
				_, rest, _ = strings.Cut(rest[strings.IndexByte(rest, ')')+1:], " ")
				written = append(written, rest[:len(rest)-len(strings.TrimLeftFunc(rest, isNameRune))])
			}
			if written != nil && !yield(fullName(line), written) {
				return
			}
		}
	}
}

func fullName(line string) string {
	name, _, _ := strings.Cut(line, "(")
	return name
}
