// Package sdk is what an opdock plugin is built on. A plugin is a program whose main function passes
// a list of rules to Serve. Lowering rules are written against package lower, rewrite rules against packages
// pattern and lower, and shape rules against package shape. All are tested with package ruletest.
//
// Rules are pure functions of what they are given: the host may skip, repeat or overlap calls.
//
// Packages sym, dtype and fact describe values, and packages schema and onnx describe operators and constants.
// Package wire, lower.Rule and the Answer functions of lower and shape are there for the host and for Serve.
// A rule never needs them.
package sdk

import (
	"reflect"
	"slices"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/wire"
)

// Rule is one thing that a plugin knows about one operator. Make it with Lower, Shape, View, Simplify, Fuse, Expand or Store.
// Its methods return a changed copy.
type Rule struct {
	kind            wire.RuleKind
	op              string
	since           int
	setting         string
	format          string
	writes          []string
	returnsWritten  bool
	strided         bool
	passes          bool
	disjoint        bool
	mixedPrecision  bool
	pure            bool
	optionalOutputs bool
	numbers         wire.Numbers
	pattern         []*wire.Pattern
	examples        []string

	lowering lower.Rule
	shape    shape.Func
}

// Lower makes a rule that computes a PyTorch operator. op names one overload ("aten::max.dim",
// "aten::max.default") or all of them ("aten::max"). build returns the operator's results, with lists flattened.
func Lower[R lower.Value | []lower.Value](op string, build func(*lower.Builder, lower.Call) R) Rule {
	return Rule{kind: wire.RuleKind_RULE_KIND_LOWER, op: op, since: lower.FirstOpset, lowering: lower.Rule{Build: listed(build)}}
}

// listed returns build with its result as a list.
func listed[From any, R lower.Value | []lower.Value](build func(*lower.Builder, From) R) func(*lower.Builder, From) []lower.Value {
	return func(b *lower.Builder, from From) []lower.Value {
		results := any(build(b, from))
		if one, ok := results.(lower.Value); ok {
			return []lower.Value{one}
		}
		return results.([]lower.Value)
	}
}

// Simplify makes a rewrite rule that replaces the ONNX nodes that match a pattern by fewer or plainer ones, in every
// export and conversion. build returns the values that replace the outputs of the pattern's root, or declines.
func Simplify[R lower.Value | []lower.Value](name string, p *pattern.Pattern, build func(*lower.Builder, lower.Match) R) Rule {
	r := Rule{kind: wire.RuleKind_RULE_KIND_SIMPLIFY, op: name, since: lower.FirstOpset, lowering: lower.Rule{Rewrite: listed(build)}}
	r.pattern, r.lowering.Parts = pattern.Encode(p)
	return r
}

// Fuse is Simplify for a rule that replaces the nodes by an operator that runs faster. It is asked once the model is
// simplified, so its pattern need know only the simplest spelling.
func Fuse[R lower.Value | []lower.Value](name string, p *pattern.Pattern, build func(*lower.Builder, lower.Match) R) Rule {
	r := Simplify(name, p, build)
	r.kind = wire.RuleKind_RULE_KIND_FUSE
	return r
}

// Expand makes a rewrite rule that replaces a node of an ONNX operator ("HardSwish", "com.microsoft::Gelu") by others.
// It is asked only where the target lacks the operator, or where the node is of another opset than the target's and no
// rule could respell it. So the node may be of any version of its operator. An operator may have several such rules.
func Expand[R lower.Value | []lower.Value](op string, build func(*lower.Builder, *lower.MatchedNode) R) Rule {
	r := Simplify(op, pattern.Op(op, pattern.Rest), func(b *lower.Builder, m lower.Match) R { return build(b, m.Root()) })
	r.kind = wire.RuleKind_RULE_KIND_EXPAND
	return r
}

// Store is Simplify for a rule that stores a node's weights in less room, with Builder.Quantize and Builder.Pack. It is
// asked once the model is fused, if --weights names its format, and always if that is "". If it declines with a reason
// and no other rule takes the node, a model with --weights is refused. Declining with "" leaves the weight as it is.
func Store[R lower.Value | []lower.Value](name, format string, p *pattern.Pattern, build func(*lower.Builder, lower.Match) R) Rule {
	r := Simplify(name, p, build)
	r.kind, r.format = wire.RuleKind_RULE_KIND_STORE, format
	return r
}

// Named gives an Expand rule a name other than its operator, as one for "Add|Sub" may want.
func (r Rule) Named(name string) Rule {
	r.op = name
	return r
}

// Shape makes a rule that infers the outputs of an ONNX operator ("Concat", "com.microsoft::MoE") at all its versions.
func Shape(op string, infer shape.Func) Rule {
	return Rule{kind: wire.RuleKind_RULE_KIND_SHAPE, op: op, shape: infer, passes: reflect.ValueOf(infer).Pointer() == reflect.ValueOf(shape.LikeInput).Pointer()}
}

// View declares that a PyTorch operator's results share memory with its first tensor (or, if it takes
// a list, each with the tensor at its index). When the program writes to such a view, writeBack gets
// the view's new value and returns the new value of the tensor that it views.
// The operator needs a Lower rule as well.
func View(op string, writeBack func(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value) Rule {
	return Rule{kind: wire.RuleKind_RULE_KIND_VIEW, op: op, since: lower.FirstOpset, lowering: lower.Rule{WriteBack: writeBack}}
}

// MayCopy marks a View rule whose operator sometimes copies. aliases tells for one call, often from
// Call.Layout, whether it does not. It declines if it cannot tell, and builds nothing.
func (r Rule) MayCopy(aliases func(*lower.Builder, lower.Call) bool) Rule {
	r.lowering.Aliases = aliases
	return r
}

// Disjoint marks a View rule whose results never share an element, whatever the arguments and sizes, as with
// aten::unbind. A write to one then leaves the others as they are. Without it they are all taken again.
func (r Rule) Disjoint() Rule {
	r.disjoint = true
	return r
}

// Since sets the lowest opset at which a lowering rule or a rewrite rule is asked. The rule with the highest goes first.
func (r Rule) Since(opset int) Rule {
	r.since = opset
	return r
}

// If makes the rule depend on a boolean setting of the plugin. When that is true, the rule goes before those without one.
func (r Rule) If(setting string) Rule {
	r.setting = setting
	return r
}

// Schema declares the arguments and defaults of an operator that PyTorch does not ship, as torch.library
// spells them: "(Tensor x, Tensor? gate=None, float eps=1e-06) -> Tensor".
func (r Rule) Schema(signature string) Rule {
	r.lowering.Schema = signature
	return r
}

// Writes declares that the operator writes to these arguments. The lowering rule returns
// the operator's results, followed by the new value of each written tensor.
func (r Rule) Writes(arguments ...string) Rule {
	r.writes = arguments
	return r
}

// InPlace is Writes for an operator whose results are the written tensors themselves, such as
// aten::add_. The lowering rule returns only their new values.
func (r Rule) InPlace(arguments ...string) Rule {
	r.writes, r.returnsWritten = arguments, true
	return r
}

// Strided lets a lowering rule use Call.Layout, for an operator whose result depends on how its input lies in memory.
func (r Rule) Strided() Rule {
	r.strided = true
	return r
}

// MixedPrecision marks a lowering rule whose operator itself takes float32 tensors beside half ones, as a norm
// does its statistics. Under autocast, the inputs of other ATen operators are narrowed to the type of their result.
// It is enough that one rule for the operator says so.
func (r Rule) MixedPrecision() Rule {
	r.mixedPrecision = true
	return r
}

// Complex marks a lowering rule or a view rule that takes complex tensors, numbers and types as well as real ones.
// No other rule is asked about a call that has one. See lower.Builder.Parts.
func (r Rule) Complex() Rule {
	r.numbers = wire.Numbers_NUMBERS_BOTH
	return r
}

// OnlyComplex is Complex for a lowering rule that leaves the real calls to other rules.
func (r Rule) OnlyComplex() Rule {
	r.numbers = wire.Numbers_NUMBERS_COMPLEX
	return r
}

// Passes hints that a shape rule's first output usually has the type and dims of its first input, as is known
// of shape.LikeInput. That saves calls between host and plugins, and changes no result.
func (r Rule) Passes() Rule {
	r.passes = true
	return r
}

// Pure marks a shape rule whose operator's results depend on its inputs and attributes alone, and that has no other
// effect. The host then merges equal nodes of the operator, and folds constant ones if the rule gives their value
// (shape.Output.SetValue). It is enough that one rule for the operator says so.
func (r Rule) Pure() Rule {
	r.pure = true
	return r
}

// OptionalOutputs marks a shape rule whose operator computes the same if its last outputs are left out.
// The host then drops those that nothing reads.
func (r Rule) OptionalOutputs() Rule {
	r.optionalOutputs = true
	return r
}

// Op returns the operator that the rule is for, or the name of a rewrite rule.
func (r Rule) Op() string { return r.op }

// Example adds a call for "opdock plugin check" to try, such as "aten::flip(x: f32[B,3], dims=[1])".
// For a rewrite rule it is a graph to which the rule applies, such as "Not(Not(x: bool[B]))".
func (r Rule) Example(call string) Rule {
	r.examples = append(slices.Clip(r.examples), call)
	return r
}

func (r Rule) describe() *wire.Rule {
	return &wire.Rule{
		Kind: r.kind, Op: r.op, Since: int32(r.since), Setting: r.setting, Examples: r.examples,
		Writes: r.writes, ReturnsWritten: r.returnsWritten, MayCopy: r.lowering.Aliases != nil, Strided: r.strided,
		Schema: r.lowering.Schema, Passes: r.passes, Disjoint: r.disjoint, MixedPrecision: r.mixedPrecision,
		Pattern: r.pattern, Pure: r.pure, OptionalOutputs: r.optionalOutputs, Format: r.format,
		Numbers: r.numbers,
	}
}
