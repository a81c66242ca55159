package calltext

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// Tensor is a tensor, or one of ONNX's containers.
type Tensor struct {
	// Label is the x of "x: f32[3]". It may be empty.
	Label string
	Fact  *fact.Fact
	// Constant is set if elements were given and all are numbers.
	Constant *onnx.TensorProto
}

// atType reports whether a type comes next, as opposed to an element type alone.
func (p *parser) atType() bool {
	ahead := *p
	if ahead.accept("?") {
		return true
	}
	name := ahead.take(isNameRune)
	if _, ok := dtype.Parse(name); ok {
		return ahead.accept("[")
	}
	return (name == "seq" || name == "optional" || name == "map") && ahead.accept("(")
}

func (p *parser) tensor(label string) *Tensor {
	t := &Tensor{Label: label, Fact: p.fact(0)}
	if p.accept("=") {
		p.elements(t)
	}
	return t
}

// fact reads what fact.Fact's String writes.
func (p *parser) fact(depth int) *fact.Fact {
	f := &fact.Fact{}
	switch {
	case depth > maxDepth:
		p.fail("containers are nested more than %d deep", maxDepth)
		return f
	case p.accept("seq("):
		f.Kind = fact.KindSequence
	case p.accept("optional("):
		f.Kind = fact.KindOptional
	case p.accept("map("):
		f.Kind, f.Type = fact.KindMap, p.elementType()
		p.expect(",")
	case p.accept("?"):
		if p.accept("[") {
			return p.dims(dtype.Unknown, depth)
		}
		return f
	default:
		t := p.elementType()
		p.expect("[")
		return p.dims(t, depth)
	}
	f.Elem, f.Length = p.fact(depth+1), sym.Unknown()
	p.expect(")")
	return f
}

func (p *parser) elementType() dtype.Type {
	p.skipSpace()
	before := p.rest
	t, ok := dtype.Parse(p.take(isNameRune))
	if !ok {
		p.rest = before
		p.fail("expected an element type such as f32, f16, i64 or bool")
	}
	return t
}

func (p *parser) dims(t dtype.Type, depth int) *fact.Fact {
	if p.accept("...") {
		p.expect("]")
		return fact.Unranked(t)
	}
	var dims []sym.Expr
	p.items("]", func() {
		if len(dims) == fact.MaxRank {
			p.fail("a tensor has at most %d dims", fact.MaxRank)
		}
		dims = append(dims, p.dim(depth))
	})
	return fact.Tensor(t, dims...)
}

func (p *parser) dim(depth int) sym.Expr {
	if p.accept("?") {
		if depth > 0 {
			return sym.Unknown() // the items of a container need not agree
		}
		p.unknowns++
		return sym.Var(sym.FreshMark + "given" + strconv.Itoa(p.unknowns))
	}
	before := p.rest
	dim, ok := integer(p.scalar())
	if _, high := dim.Bounds(); (!ok || high < 0) && p.err == nil {
		p.rest = before
		p.fail("expected a dim: a size from 0 up, a name, an expression or ?")
	}
	return dim
}

func integer(value any) (sym.Expr, bool) {
	switch x := value.(type) {
	case int64:
		return sym.Int(x), true
	case sym.Expr:
		return x, true
	case bool:
		if x {
			return sym.Int(1), true
		}
		return sym.Int(0), true
	}
	return sym.Expr{}, false
}

// elements reads a tensor's elements in row-major order: a flat list, one number for them all, or "..." for any.
func (p *parser) elements(t *Tensor) {
	p.skipSpace()
	before := p.rest
	var given []any
	switch {
	case p.accept("["):
		p.items("]", func() { given = append(given, p.scalar()) })
	case p.accept("..."):
		given = p.generate(t, p.arbitrary(t.Fact.Type))
	default:
		each := p.scalar()
		given = p.generate(t, func() any { return each })
	}
	if p.err != nil {
		return
	}
	if problem := t.Fill(given); problem != "" {
		p.rest = before
		p.fail("%s %s", t.Fact, problem)
	}
}

// maxGenerated bounds the elements that one text stands for without spelling them out.
const maxGenerated = 1 << 22

func (p *parser) generate(t *Tensor, next func() any) []any {
	count, _ := t.Fact.Count() // Fill reports dims that are not numbers
	if count > maxGenerated-p.generated {
		p.fail("the constants have more than %d elements", maxGenerated)
		return nil
	}
	p.generated += count
	elements := make([]any, count)
	for i := range elements {
		elements[i] = next()
	}
	return elements
}

// arbitrary gives elements that depend on the place in the text alone. Floats are positive, so they can be a variance.
func (p *parser) arbitrary(t dtype.Type) func() any {
	random := rand.New(rand.NewPCG(uint64(len(p.text)-len(p.rest)), 0))
	return func() any {
		if t.IsFloat() {
			return float64(32+random.IntN(64)) / 64
		} else if t == dtype.Bool {
			return random.Int64N(2)
		}
		return random.Int64N(8)
	}
}

// Fill gives the tensor its elements, or says why they do not fit.
func (t *Tensor) Fill(given []any) (problem string) {
	typ := t.Fact.Type
	dims, _ := sym.Consts(t.Fact.Dims)
	if count, ok := t.Fact.Count(); !ok || len(dims) != len(t.Fact.Dims) || !typ.HasCodec() {
		return "cannot be given elements: that takes numbers for dims, and a real element type of whole bytes"
	} else if count != int64(len(given)) {
		return "has " + strconv.FormatInt(count, 10) + " elements, not " + strconv.Itoa(len(given))
	}
	if typ.IsFloat() {
		reals, ok := Floats(given)
		if !ok {
			return "holds only numbers"
		}
		t.Constant = onnx.FloatTensor(typ, dims, reals)
		t.Fact = fact.OfTensor(t.Constant)
		return ""
	}
	exprs := make([]sym.Expr, len(given))
	for i, value := range given {
		var ok bool
		if exprs[i], ok = integer(value); !ok {
			return "holds only integers and sizes"
		}
	}
	if ints, ok := sym.Consts(exprs); ok {
		t.Constant = onnx.IntTensor(typ, dims, ints)
		if stored, _ := t.Constant.Ints(); !slices.Equal(stored, ints) {
			return "cannot hold these values"
		}
		t.Fact = fact.OfTensor(t.Constant)
	} else if t.Fact.Ints = exprs; !fact.Holds(typ, int64(len(exprs))) {
		return "is too large to hold sizes"
	}
	return ""
}

// Floats returns the items of a list, if all are numbers.
func Floats(list []any) ([]float64, bool) {
	reals := make([]float64, len(list))
	for i, item := range list {
		switch x := item.(type) {
		case int64:
			reals[i] = float64(x)
		case float64:
			reals[i] = x
		default:
			return nil, false
		}
	}
	return reals, true
}

// FormatFact writes a fact as Parse reads it, with its elements if any is known.
func FormatFact(f *fact.Fact) string {
	var elements []string
	for _, r := range f.Reals {
		if r.Den != 0 {
			return f.String()
		}
		elements = append(elements, formatReal(r.Value, f.Type))
	}
	switch known := func(e sym.Expr) bool { return !e.IsUnknown() && !e.HasFresh() }; {
	case len(elements) > 0:
		return f.String() + "=[" + strings.Join(elements, ",") + "]"
	case slices.ContainsFunc(f.Ints, known):
		return f.String() + "=" + fact.FormatDims(f.Ints)
	}
	return f.String()
}

func formatReal(x float64, t dtype.Type) string {
	if t == dtype.Float64 {
		return strconv.FormatFloat(x, 'g', -1, 64)
	}
	return strconv.FormatFloat(x, 'g', -1, 32)
}
