package main

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/schema"
)

// inPlaceViews are the in-place operators that change how a tensor is seen and none of its elements.
// A program goes on with their result, so each is the view that has its name.
var inPlaceViews = []string{
	"aten::detach_", "aten::swapaxes_", "aten::swapdims_",
	"aten::t_", "aten::transpose_", "aten::unsqueeze_",
}

// writingRules derives a rule for each in-place operator and each out= overload from its functional form.
func writingRules() []sdk.Rule {
	rules := append(make([]sdk.Rule, 0, 1024),
		sdk.Lower("aten::as_strided_", asStrided).Strided(),
		sdk.Lower("aten::squeeze_", squeezeAxes).Strided(),
		sdk.Lower("aten::fill_diagonal_", fillDiagonal).InPlace("self"),
		sdk.Lower("aten::requires_grad_", func(_ *lower.Builder, c lower.Call) lower.Value {
			c.Ignore("requires_grad")
			return c.Tensor("self")
		}).Complex(),
	)
	for _, op := range inPlaceViews {
		rules = append(rules, sdk.Lower(op, func(b *lower.Builder, c lower.Call) []lower.Value { return callFunctional(b, c, 1) }).Complex())
	}
	last := ""
	for op, written := range schema.Writing() {
		name, overload, _ := strings.Cut(op, ".")
		switch {
		case !derivable(name):
		case strings.HasSuffix(name, "_") && len(written) == 1 && written[0] == "self":
			if name != last {
				rules, last = append(rules, sdk.Lower(name, throughFunctional).InPlace("self").Complex()), name
			}
		case overload != "" && !strings.HasPrefix(name, "aten::_") && !slices.Contains(written, "noise"):
			rules = append(rules, sdk.Lower(op, throughFunctional).InPlace(written...).Complex())
		}
	}
	return rules
}

// derivable leaves out the operators that have a rule above, those that change a tensor's storage, and those that
// no forward pass on dense tensors calls. Every rule adds to the time that the plugin takes to start.
func derivable(name string) bool {
	for _, part := range []string{"resize", "sparse", "backward", "cudnn", "miopen", "mkldnn", "slow_conv", "quantize", "_fused", "_sobol"} {
		if strings.Contains(name, part) {
			return false
		}
	}
	return !slices.Contains(inPlaceViews, name) &&
		!slices.Contains([]string{"aten::set_", "aten::set", "aten::shallow_copy_data_"}, name) &&
		!slices.Contains([]string{"aten::as_strided_", "aten::fill_diagonal_", "aten::requires_grad_", "aten::squeeze_"}, name)
}

func signatureOf(c lower.Call) *schema.Signature {
	return schema.Torch(c.Name() + "." + c.Overload())
}

// throughFunctional computes the new values of the written tensors, which keep their types.
func throughFunctional(b *lower.Builder, c lower.Call) []lower.Value {
	own := signatureOf(c)
	if own == nil {
		b.Decline("the overload %s is not known", c.Overload())
	}
	var targets []lower.Value
	for _, a := range own.Args {
		if a.Written {
			targets = append(targets, c.Tensors(a.Name)...)
		}
	}
	results := callFunctional(b, c, len(targets))
	for i, target := range targets {
		results[i] = b.Cast(results[i], target.Type())
	}
	return results
}

func isOut(a schema.Arg) bool { return a.Written && a.KeywordOnly }

// callFunctional passes the call on to the operator that computes the same and writes nothing.
func callFunctional(b *lower.Builder, c lower.Call, results int) []lower.Value {
	own := signatureOf(c)
	pure := functionalForm(own)
	if pure == nil {
		b.Decline("it has no form that does not write")
	}
	given, args := c.Args(), lower.Named{}
	for i, a := range matched(own, pure) {
		if value, ok := given[a.Name]; ok {
			args[pure.Args[i].Name] = value
		} else if _, list := a.Default.([]int64); a.HasDefault && !list {
			args[pure.Args[i].Name] = a.Default // the two forms' defaults may differ
		}
	}
	// A sum or a factory computes in the type of its out= tensor.
	if out := slices.IndexFunc(own.Args, isOut); out >= 0 && results == 1 && args["dtype"] == nil && pure.Arg("dtype") != nil {
		args["dtype"] = c.Tensors(own.Args[out].Name)[0].Type()
	}
	return b.CallN(results, pure.FullName(), args)
}

// functionalForm finds the overload without writes whose arguments are most like those of own. It may give nil.
func functionalForm(own *schema.Signature) *schema.Signature {
	if own == nil {
		return nil
	}
	name := strings.TrimSuffix(own.Name, "_")
	if rest, ok := strings.CutPrefix(own.Name, "aten::__i"); ok {
		name = "aten::__" + rest
	}
	var best *schema.Signature
	bestScore := 0
	for _, op := range slices.Concat(schema.Overloads(name), schema.Overloads(name+"_functional")) {
		pure := schema.Torch(op)
		args := matched(own, pure)
		if args == nil {
			continue
		}
		score := -len(pure.Args)
		for i, a := range args {
			if a.Name == pure.Args[i].Name {
				score += 2
			}
		}
		if best == nil || score > bestScore {
			best, bestScore = pure, score
		}
	}
	return best
}

// matched gives, for each argument of pure, the one of own that goes there, or a zero Arg if its default serves.
// Positional arguments go by position and the others by name. It gives nil if the two do not fit.
func matched(own, pure *schema.Signature) []schema.Arg {
	args := make([]schema.Arg, len(pure.Args))
	element := func(a schema.Arg) string { return strings.Replace(a.Type, "SymInt", "int", 1) }
	for i, a := range own.Args {
		if isOut(a) {
			continue
		}
		if a.KeywordOnly {
			i = slices.IndexFunc(pure.Args, func(p schema.Arg) bool { return p.Name == a.Name })
		}
		if i < 0 || i >= len(args) || element(a) != element(pure.Args[i]) || a.List != pure.Args[i].List {
			return nil
		}
		args[i] = a
	}
	for i, p := range pure.Args {
		if p.Written || args[i].Name == "" && !p.HasDefault && !p.Optional {
			return nil
		}
	}
	return args
}
