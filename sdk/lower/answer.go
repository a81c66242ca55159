package lower

import (
	"slices"

	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/wire"
)

// Rule holds the functions of one rule. It is for package sdk; authors use sdk.Lower and its kin.
type Rule struct {
	Schema    string
	Build     func(*Builder, Call) []Value
	WriteBack func(*Builder, Call, Value) Value
	Aliases   func(*Builder, Call) bool
	Rewrite   func(*Builder, Match) []Value
	// Parts gives the index of each part of a rewrite rule's pattern.
	Parts map[*pattern.Pattern]int
}

// Answer runs a lowering rule, a rewrite rule or a write-back for sdk.Serve.
func Answer(rule Rule, q *wire.LowerQuestion, settings string, decoder *wire.Decoder) *wire.Answer {
	answer := &wire.LowerAnswer{Asks: true}
	b := &Builder{question: q, settings: settings}
	failure := outcome.Run(func() {
		c := b.start(rule, decoder)
		var results []Value
		switch {
		case rule.Rewrite != nil:
			m := newMatch(b, rule.Parts)
			results = rule.Rewrite(b, m)
			results = slices.Concat(results, m.replacements)
			m.checkRead(q.GetStrict())
		case rule.WriteBack != nil:
			results = []Value{rule.WriteBack(b, c, b.inputs[len(b.inputs)-1])}
		case rule.Build != nil:
			results = rule.Build(b, c)
			c.checkRead(q.GetStrict())
		default:
			outcome.Bug("rule %d is not a lowering rule", q.GetRule())
		}
		answer.Results, answer.Asks = b.refs(results), false
	})
	if failure == nil && len(b.steps) < int(q.GetSteps()) {
		failure = outcome.Run(func() { outcome.Bug("the rule built less when it was run again; rules must be pure") })
	}
	if failure != nil {
		return &wire.Answer{Kind: &wire.Answer_Failure{Failure: failure}}
	}
	if answer.Steps = b.steps[q.GetSteps():]; answer.Asks {
		answer.Steps = beforeOpenClaim(answer.Steps, b.awaited)
	}
	return &wire.Answer{Kind: &wire.Answer_Lower{Lower: answer}, Guards: b.guards}
}

// beforeOpenClaim returns the steps to send when a rule stops for the facts of one of them. A step is sent only once, so
// the last node of another domain stays behind if it has no claim yet: the rule may have stopped on its way to Declare.
func beforeOpenClaim(steps []*wire.Step, awaited *wire.Step) []*wire.Step {
	for i, step := range slices.Backward(steps) {
		if step == awaited {
			break
		}
		if step.GetNode().GetDomain() != "" && step.Declared == nil {
			return steps[:i]
		}
	}
	return steps
}

// AnswerAlias tells sdk.Serve whether a call of an operator that may copy returns a view.
func AnswerAlias(rule Rule, q *wire.LowerQuestion, settings string, decoder *wire.Decoder) *wire.Answer {
	aliases, answered := true, false
	b := &Builder{question: q, settings: settings}
	failure := outcome.Run(func() {
		if rule.Aliases != nil {
			aliases = rule.Aliases(b, b.start(rule, decoder))
		}
		answered = true
	})
	if failure == nil && !answered {
		failure = outcome.Run(func() { outcome.Bug("a MayCopy function must not build") })
	}
	if failure != nil {
		return &wire.Answer{Kind: &wire.Answer_Failure{Failure: failure}}
	}
	return &wire.Answer{Kind: &wire.Answer_Alias{Alias: aliases}, Guards: b.guards}
}

// start gives b the question's values and binds the call's arguments.
func (b *Builder) start(rule Rule, decoder *wire.Decoder) Call {
	inputs, err := decoder.Facts(b.question.GetInputs())
	if err != nil {
		outcome.Bug("cannot read the inputs: %v", err)
	}
	built, err := decoder.Facts(b.question.GetBuilt())
	if err != nil {
		outcome.Bug("cannot read the facts of what was built: %v", err)
	}
	b.facts = slices.Concat(inputs, built)
	b.inputs = b.newValues(len(inputs))
	return bind(b, rule.Schema)
}
