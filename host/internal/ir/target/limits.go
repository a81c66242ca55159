package target

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// This file judges a node by more than its operator: by its attributes, its ranks and its element types.

// Beside its attributes, a limit may name these properties of a node. All but the last are those of its first input.
const (
	limitRank     = "rank"
	limitType     = "type"
	limitConstant = "constant"
	limitOutputs  = "outputs"
)

// leastMaxRank is the rank in which any axis can be set apart from those before and after it.
const leastMaxRank = 3

// wideTypes are those that a target can forbid, as it spells them.
var wideTypes = map[string]dtype.Type{"int64": dtype.Int64, "float64": dtype.Float64}

// Rejects names what the target lacks for n, such as "Gelu" or "Resize with mode=cubic", or returns "".
// A property that no fact tells yet passes.
func (t *Target) Rejects(n *graph.Node, opset int) string {
	op := n.QualifiedOp()
	switch {
	case n.Domain == graph.HostDomain:
		return ""
	case t.Lacks(op, opset):
		return op
	case t.Limits[op] == nil || n.Version != 0:
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(t.Limits[op])) {
		for _, value := range valuesOf(n, name, opset) {
			if !slices.ContainsFunc(t.Limits[op][name], func(allowed any) bool { return fmt.Sprint(allowed) == fmt.Sprint(value) }) {
				return fmt.Sprintf("%s with %s=%v", op, name, value)
			}
		}
	}
	return ""
}

// valuesOf returns a property of n, or each element of an attribute, of its default or of the input that it has become.
func valuesOf(n *graph.Node, name string, opset int) (values []any) {
	switch first := n.Input(0); {
	case name == limitOutputs:
		return []any{len(n.Outputs)}
	case first == nil || first.Fact == nil:
	case name == limitConstant:
		return []any{first.Data != nil}
	case name == limitRank && first.Fact.Ranked:
		return []any{len(first.Fact.Dims)}
	case name == limitType && first.Fact.Type != dtype.Unknown:
		return []any{first.Fact.Type}
	}
	a := n.Attr(name)
	if op := schema.ONNX(n.Domain, n.Op, opset); a == nil && op != nil {
		if at := slices.IndexFunc(op.Inputs, func(p schema.Param) bool { return strings.EqualFold(p.Name, name) }); at >= 0 {
			return elementsOf(n.Input(at))
		}
		a = op.Default(name, n.InputDims)
	}
	switch a.GetType() {
	case onnx.AttributeProto_INT:
		return []any{a.GetI()}
	case onnx.AttributeProto_FLOAT:
		return []any{a.GetF()}
	case onnx.AttributeProto_STRING:
		return []any{string(a.GetS())}
	default:
		for _, i := range a.GetInts() {
			values = append(values, i)
		}
		for _, x := range a.GetFloats() {
			values = append(values, x)
		}
		for _, text := range a.GetStrings() {
			values = append(values, string(text))
		}
		return values
	}
}

// elementsOf returns those of an input, if they are known.
func elementsOf(v *graph.Value) (values []any) {
	if v == nil || v.Fact == nil {
		return nil
	}
	numbers, _ := v.Fact.Floats()
	for _, x := range numbers {
		if v.Fact.Type.IsFloat() {
			values = append(values, float32(x))
		} else {
			values = append(values, int64(x))
		}
	}
	return values
}

// LackedTypes returns the forbidden element types.
func (t *Target) LackedTypes() (types dtype.Set) {
	for _, name := range t.ForbiddenTypes {
		types = types.With(wideTypes[name])
	}
	return types
}

// Notes tells the user what the target has consented to.
func (t *Target) Notes() (notes diag.List) {
	if t.LackedTypes().Has(dtype.Int64) {
		notes = append(notes, diag.Notef("the target lacks int64, so the model holds only while its integers fit in int32"))
	}
	if t.LackedTypes().Has(dtype.Float64) {
		notes = append(notes, diag.Notef("the target lacks float64, so whatever the model computed in it now has float32's precision"))
	}
	return notes
}

// Objection is Rejects for a node whose values have facts. It also names a rank or a type that the target lacks,
// as in "Add of rank 5". Unlike what Rejects names, these are tolerated at the edge of a graph: see Misfit.
func (t *Target) Objection(n *graph.Node, opset int) string {
	return t.object(n, opset, func(*graph.Value) bool { return false })
}

// Misfit is Objection for a linked node, once no rule can do more. It passes over the model's own inputs and
// outputs, and over a type that the operator at the other end of the value insists on.
func (t *Target) Misfit(n *graph.Node, opset int) string {
	passesOn := n.QualifiedOp() == "Identity" && len(n.Outputs) == 1 && n.Outputs[0] != nil && n.Outputs[0].IsOutputOf(n.Graph())
	return t.object(n, opset, func(v *graph.Value) bool {
		if passesOn || v.Data == nil && (v.Producer() == nil || v.IsOutputOf(v.Producer().Graph())) {
			return true
		} else if v.Data != nil || t.exceedsRank(v) {
			return false
		}
		from := v.Producer()
		return t.insists(from, opset, (*schema.Op).Output, slices.Index(from.Outputs, v)) || isSize(v) ||
			!slices.ContainsFunc(v.Uses(), func(u graph.Use) bool { return !t.insists(u.Node, opset, (*schema.Op).Input, u.Index) })
	})
}

func (t *Target) object(n *graph.Node, opset int, excused func(*graph.Value) bool) string {
	if rejected := t.Rejects(n, opset); rejected != "" || n.Domain == graph.HostDomain || t.MaxRank == 0 && len(t.ForbiddenTypes) == 0 {
		return rejected
	}
	for _, v := range slices.Concat(n.Inputs, n.Outputs) {
		if v != nil && t.exceedsRank(v) && !excused(v) {
			return fmt.Sprintf("%s of rank %d", n.QualifiedOp(), len(v.Fact.Dims))
		}
	}
	if len(n.Outputs) > 0 && n.Outputs[0] != nil && isSize(n.Outputs[0]) {
		return ""
	}
	for side, values := range [][]*graph.Value{n.Inputs, n.Outputs} {
		param := []func(*schema.Op, int) *schema.Param{(*schema.Op).Input, (*schema.Op).Output}[side]
		for i, v := range values {
			if v != nil && t.LackedTypes().Has(v.Fact.Type) && !t.insists(n, opset, param, i) && !excused(v) {
				return fmt.Sprintf("%s on %s", n.QualifiedOp(), v.Fact.Type)
			}
		}
	}
	return ""
}

func (t *Target) exceedsRank(v *graph.Value) bool {
	return t.MaxRank > 0 && len(v.Fact.Dims) > t.MaxRank
}

// insists reports whether an input or an output of n can have only types that the target lacks, as Reshape's shape can.
// The check of a guard stays as it is.
func (t *Target) insists(n *graph.Node, opset int, param func(*schema.Op, int) *schema.Param, i int) bool {
	op := schema.ONNX(n.Domain, n.Op, opset)
	return n.Pinned || op != nil && param(op, i) != nil && param(op, i).Tensors&^t.LackedTypes() == 0
}

// isSize reports whether v is computed from dynamic dims alone. Shape gives those as int64, and Reshape takes them so.
// A short list that depends on data is taken for a shape too, but a matrix is not.
func isSize(v *graph.Value) bool {
	elements, known := v.Fact.Elements()
	if len(v.Fact.Dims) > 1 {
		known = known && !slices.ContainsFunc(elements, func(e sym.Expr) bool { return e.IsUnknown() || e.HasFresh() })
	}
	return known && v.Data == nil && v.Fact.Type == dtype.Int64
}

// checkLimits finds the mistakes in the keys of this file.
func (t *Target) checkLimits(path string) (problems diag.List) {
	if t.MaxRank != 0 && t.MaxRank < leastMaxRank {
		problems = append(problems, diag.Errorf("%s: max_rank is %d, and must be at least %d", path, t.MaxRank, leastMaxRank))
	}
	for _, name := range t.ForbiddenTypes {
		if wideTypes[name] == dtype.Unknown {
			problems = append(problems, diag.Errorf(`%s: forbidden_types holds %q, and takes only "int64" and "float64"`, path, name))
		}
	}
	for _, op := range slices.Sorted(maps.Keys(t.Limits)) {
		spelled := []string{op}
		problems = append(problems, CheckOperators(path+": limits", spelled)...)
		if spelled[0] != op {
			problems = append(problems, diag.Errorf("%s: limits holds %q, and takes it as %q", path, op, spelled[0]))
		}
		known := limitable(op)
		for _, name := range slices.Sorted(maps.Keys(t.Limits[op])) {
			if known != nil && !slices.Contains(known, name) {
				problems = append(problems, diag.Errorf("%s: %s has no attribute %q%s", path, op, name, diag.Suggest(name, known)))
			}
			for _, value := range t.Limits[op][name] {
				if _, isType := dtype.Parse(fmt.Sprint(value)); name == limitType && !isType {
					problems = append(problems, diag.Errorf(`%s: the type of %s is limited to "%v", and types are written as "f32", "i64" or "bool"`, path, op, value))
				}
			}
		}
	}
	return problems
}

// limitable lists what a limit can name in any version of a standard operator. It is nil for other operators.
func limitable(op string) (names []string) {
	for opset := range onnx.LatestOpset + 1 {
		if s := schema.ONNX("", op, opset); s != nil {
			names = append(names, limitRank, limitType, limitConstant, limitOutputs)
			for _, a := range s.Attrs {
				names = append(names, a.Name)
			}
		}
	}
	return names
}
