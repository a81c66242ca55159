package convert

import (
	"context"

	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/host/internal/pass/inline"
	"github.com/opdock/opdock/host/internal/pass/rewrite"
	"github.com/opdock/opdock/host/internal/pass/simplify"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

const (
	// maxGrown is the size of the largest constant that is folded from sizes and small tables. docs/convert.md states it.
	maxGrown = 1 << 20
	// maxRounds bounds how often a model is inferred. A simpler graph may have better facts, which simplify it further.
	maxRounds = 16
)

// rounds infers and simplifies one model in turns.
type rounds struct {
	session  *registry.Session
	model    *onnxio.Model
	dims     map[string]int64
	declined rewrite.Declined

	changes simplify.Changes
	// report is that of the last inference, which was on the model as it now is.
	report *infer.Report
}

// simplify inlines the model's functions, and then infers and simplifies it until that changes nothing.
// It does so first at the model's own opset, where the most is known of it, and then legalizes it and does so again.
func (r *rounds) simplify(ctx context.Context, opset int) error {
	s, m := r.session, &r.model.Model
	inlined, err := inline.Run(s, m, r.model.Body)
	if err != nil {
		return err
	}
	if inlined > 0 {
		r.changes["function_call"] += inlined
	}
	o := simplify.Options{FromFile: true, MaxGrown: maxGrown, Opset: opset, Declined: r.declined}
	needsLegalizing := opset != m.Opsets[""] || s.Target().Restricts() || s.Target().FixedSizes
	for round := 0; ; round++ {
		if err := r.infer(ctx); err != nil || round == maxRounds {
			return err
		}
		more, err := simplify.Run(ctx, s, m, o)
		if err != nil {
			return err
		}
		if settled := len(more) == 0; settled && o.Legalize == needsLegalizing {
			return nil
		} else if settled || round >= maxRounds/2 {
			o.Legalize = needsLegalizing
		}
		r.changes.Add(more)
	}
}

// storeWeights narrows the weights, or ties equal ones. It follows the rounds, which would widen small weights again.
func (r *rounds) storeWeights(ctx context.Context, narrower *weights.Narrower) error {
	m, narrows := &r.model.Model, r.session.Target().Weights != ""
	if !narrows {
		if tied, err := simplify.HasTies(ctx, m); !tied || err != nil {
			return err
		}
	}
	o := simplify.Options{FromFile: true, Opset: m.Opsets[""], Legalize: true, Narrower: narrower, Declined: r.declined}
	more, err := simplify.Run(ctx, r.session, m, o)
	if err != nil {
		return err
	}
	if r.changes.Add(more); narrows {
		return r.infer(ctx)
	}
	return r.simplify(ctx, m.Opsets[""])
}

func (r *rounds) infer(ctx context.Context) (err error) {
	r.report, err = infer.Model(ctx, r.session, &r.model.Model, infer.Options{Dims: r.dims, Proven: true, Body: r.model.Body})
	return err
}
