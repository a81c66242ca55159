package schema

import (
	"cmp"
	_ "embed" // for the table
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
)

// onnxTable has a line for each version of each operator. Tabs separate its fields and semicolons the
// items of a list. Sets of types are hexadecimal.
//
//	domain, name, opset
//	flags         d deprecated (the line ends here), r runtime only, k has a kernel
//	arity         fewest and most inputs, fewest and most outputs
//	inputs        name|type variable|flags|tensors|sequences; o optional, v variadic, h heterogeneous, x other
//	outputs       as inputs
//	attributes    name|type|r if required[|default]
//	kernel types  type variable|set
//
//go:embed onnx.txt
var onnxTable table

// histories memoises history. It holds known operators only, so a model cannot make it grow.
var histories sync.Map

type operator struct{ domain, name string }

type version struct {
	since       int
	op          *Op // nil if deprecated
	hasKernel   bool
	kernelTypes map[string]dtype.Set
}

// ONNX is the version of an operator in force at an opset of its domain, or nil if there is none or it is
// deprecated there.
func ONNX(domain, op string, opset int) *Op { return inForce(domain, op, opset).op }

// FirstOpset is the lowest opset at which ONNX gives a standard operator, or 0 if there is none.
func FirstOpset(domain, op string) int {
	for _, v := range history(domain, op) {
		if v.op != nil && !v.op.RuntimeOnly {
			return v.since
		}
	}
	return 0
}

// HasKernel reports whether ONNX Runtime has a CPU kernel for the version in force. Without one it may
// still run an operator that the standard defines as a function of others.
func HasKernel(domain, op string, opset int) bool { return inForce(domain, op, opset).hasKernel }

// KernelTypes is the element types that ONNX Runtime's CPU kernels accept for a type variable of the
// version in force. It is false if there is no kernel or the variable is not constrained.
// Float16 is missing wherever the runtime would cast to Float32 and back.
func KernelTypes(domain, op string, opset int, typeVar string) (dtype.Set, bool) {
	set, ok := inForce(domain, op, opset).kernelTypes[typeVar]
	return set, ok
}

// Operators lists, in order, the operators that a domain has at any opset.
func Operators(domain string) []string {
	var names []string
	for rest := range under(tableDomain(domain)) {
		name, _, _ := strings.Cut(rest, "\t")
		names = append(names, name)
	}
	return slices.Compact(names)
}

// KnownDomain reports whether the domain's operators are described here.
func KnownDomain(domain string) bool {
	for range under(tableDomain(domain)) {
		return true
	}
	return false
}

func tableDomain(domain string) string { return cmp.Or(domain, "ai.onnx") }

// under yields what follows the given leading fields on each line that has them.
func under(fields ...string) iter.Seq[string] {
	return func(yield func(string) bool) {
		prefix := strings.Join(fields, "\t") + "\t"
		if strings.Count(prefix, "\t") != len(fields) {
			return // a name from a model must not span fields
		}
		for line := range onnxTable.withPrefix(prefix) {
			if !yield(line[len(prefix):]) {
				return
			}
		}
	}
}

func inForce(domain, op string, opset int) version {
	for _, v := range slices.Backward(history(domain, op)) {
		if v.since <= opset {
			return v
		}
	}
	return version{}
}

// history is an operator's versions, oldest first.
func history(domain, op string) []version {
	key := operator{onnx.CanonicalDomain(domain), op}
	if known, ok := histories.Load(key); ok {
		return known.([]version)
	}
	// The caller's strings may be views of a whole model, which the cache would keep alive.
	kept := operator{strings.Clone(key.domain), strings.Clone(op)}
	var versions []version
	for rest := range under(tableDomain(domain), op) {
		versions = append(versions, parseVersion(kept, strings.Split(rest, "\t")))
	}
	if versions == nil {
		return nil
	}
	known, _ := histories.LoadOrStore(kept, versions)
	return known.([]version)
}

func parseVersion(id operator, fields []string) version {
	flags := fields[1]
	v := version{since: must(strconv.Atoi(fields[0])), hasKernel: strings.Contains(flags, "k")}
	if strings.Contains(flags, "d") {
		return v
	}
	arity := parseList(fields[2], ",", parseInt)
	v.op = &Op{
		Domain: id.domain, Name: id.name, Since: v.since, RuntimeOnly: strings.Contains(flags, "r"),
		MinInputs: arity[0], MaxInputs: arity[1], MinOutputs: arity[2], MaxOutputs: arity[3],
		Inputs:  parseList(fields[3], ";", parseParam),
		Outputs: parseList(fields[4], ";", parseParam),
		Attrs:   parseList(fields[5], ";", parseAttr),
	}
	v.kernelTypes = map[string]dtype.Set{}
	for item := range strings.SplitSeq(fields[6], ";") {
		if typeVar, set, ok := strings.Cut(item, "|"); ok {
			v.kernelTypes[typeVar] = parseSet(set)
		}
	}
	return v
}

func parseParam(text string) Param {
	f := strings.Split(text, "|")
	has := func(flag string) bool { return strings.Contains(f[2], flag) }
	return Param{
		Name: f[0], TypeVar: f[1], Tensors: parseSet(f[3]), Sequences: parseSet(f[4]),
		Optional: has("o"), Variadic: has("v"), Heterogeneous: has("h"), Other: has("x"),
	}
}

func parseAttr(text string) Attr {
	f := strings.Split(text, "|")
	kind := onnx.AttributeProto_AttributeType(onnx.AttributeProto_AttributeType_value[f[1]])
	a := Attr{Name: f[0], Type: kind, Required: f[2] == "r"}
	if len(f) > 3 {
		a.Default = onnx.Attr(a.Name, parseAttrValue(kind, f[3]))
	}
	return a
}

func parseAttrValue(kind onnx.AttributeProto_AttributeType, text string) any {
	switch kind {
	case onnx.AttributeProto_INT:
		return parseInt(text)
	case onnx.AttributeProto_INTS:
		return parseList(text, ",", parseInt)
	case onnx.AttributeProto_FLOAT:
		return parseFloat(text)
	case onnx.AttributeProto_FLOATS:
		return parseList(text, ",", parseFloat)
	case onnx.AttributeProto_STRING:
		return text
	case onnx.AttributeProto_STRINGS:
		return parseList(text, ",", strings.Clone)
	default:
		panic("schema: onnx.txt has a default of type " + kind.String())
	}
}

func parseList[T any](text, separator string, parse func(string) T) []T {
	if text == "" {
		return nil
	}
	var items []T
	for item := range strings.SplitSeq(text, separator) {
		items = append(items, parse(item))
	}
	return items
}

func parseInt(text string) int       { return must(strconv.Atoi(text)) }
func parseFloat(text string) float64 { return must(strconv.ParseFloat(text, 64)) }
func parseSet(text string) dtype.Set { return dtype.Set(must(strconv.ParseUint(text, 16, 64))) }

// must is for the embedded tables, every line of which the tests parse.
func must[T any](v T, err error) T {
	if err != nil {
		panic("schema: bad table: " + err.Error())
	}
	return v
}
