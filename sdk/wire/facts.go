package wire

import (
	"errors"
	"fmt"
	"sync"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// EncodeFact returns the wire form of f.
func EncodeFact(f *fact.Fact) *Fact {
	if f == nil {
		return &Fact{}
	}
	w := &Fact{Kind: FactKind(f.Kind), Type: int32(f.Type), Ranked: f.Ranked, Dims: encodeExprs(f.Dims), Ints: encodeExprs(f.Ints)}
	w.NoZeros = f.NoZeros
	for _, r := range f.Reals {
		element := &Real{Value: r.Value, Denominator: r.Den}
		if r.Den != 0 {
			element.Numerator = encodeExpr(r.Num)
		}
		w.Reals = append(w.Reals, element)
	}
	if f.Kind > fact.KindTensor {
		w.Elem, w.Length, w.Items = EncodeFact(f.Elem), encodeExpr(f.Length), EncodeFacts(f.Items)
	}
	return w
}

// EncodeFacts returns the wire form of each fact.
func EncodeFacts(facts []*fact.Fact) []*Fact {
	encoded := make([]*Fact, len(facts))
	for i, f := range facts {
		encoded[i] = EncodeFact(f)
	}
	return encoded
}

func encodeExpr(e sym.Expr) string {
	if e.IsUnknown() {
		return ""
	}
	return e.Encode()
}

func encodeExprs(exprs []sym.Expr) []string {
	texts := make([]string, len(exprs))
	for i, e := range exprs {
		texts[i] = encodeExpr(e)
	}
	return texts
}

// A Decoder reads facts and checks that they are well formed. It parses each distinct expression once,
// so keep one for a request and no longer. The zero Decoder is ready, and safe for concurrent use.
type Decoder struct {
	exprs sync.Map // text to sym.Expr
}

// Facts decodes each fact.
func (d *Decoder) Facts(encoded []*Fact) ([]*fact.Fact, error) {
	facts := make([]*fact.Fact, len(encoded))
	for i, w := range encoded {
		var err error
		if facts[i], err = d.Fact(w); err != nil {
			return nil, err
		}
	}
	return facts, nil
}

// Fact decodes one fact.
func (d *Decoder) Fact(w *Fact) (*fact.Fact, error) {
	if w.GetKind() < 0 || w.GetKind() > FactKind_FACT_KIND_MAP || w.GetType() != 0 && !dtype.Type(w.GetType()).Valid() {
		return nil, fmt.Errorf("a fact has kind %d and type %d", w.GetKind(), w.GetType())
	}
	if len(w.GetDims()) > fact.MaxRank {
		return nil, fmt.Errorf("rank %d is above the limit of %d", len(w.GetDims()), fact.MaxRank)
	}
	f := &fact.Fact{Kind: fact.Kind(w.GetKind()), Type: dtype.Type(w.GetType()), Ranked: w.GetRanked()}
	var err error
	switch f.Kind {
	case fact.KindUnknown:
		return &fact.Fact{}, nil
	case fact.KindTensor:
		err = d.tensor(f, w)
	default:
		err = d.container(f, w)
	}
	return f, err
}

func (d *Decoder) tensor(f *fact.Fact, w *Fact) (err error) {
	if !f.Ranked && len(w.GetDims()) > 0 {
		return errors.New("a fact has dims but no rank")
	}
	if f.Dims, err = d.list(w.GetDims()); err != nil {
		return err
	}
	for _, dim := range f.Dims {
		if n, ok := dim.Const(); ok && n < 0 {
			return fmt.Errorf("a fact has the negative dim %d", n)
		}
	}
	f.NoZeros = w.GetNoZeros()
	if f.Ints, err = d.list(w.GetInts()); err != nil {
		return err
	}
	for _, r := range w.GetReals() {
		element := fact.Real{Value: r.GetValue(), Den: r.GetDenominator()}
		if element.Den != 0 {
			if element.Num, err = d.expr(r.GetNumerator()); err != nil {
				return err
			}
		}
		f.Reals = append(f.Reals, element)
	}
	if held := len(f.Ints) + len(f.Reals); held > 0 {
		if count, ok := f.Count(); !ok || count != int64(held) || f.Type.IsFloat() != (len(f.Ints) == 0) {
			return fmt.Errorf("a fact of %s has %d integer and %d floating-point elements", f, len(f.Ints), len(f.Reals))
		}
	}
	return nil
}

func (d *Decoder) container(f *fact.Fact, w *Fact) (err error) {
	if f.Elem, err = d.Fact(w.GetElem()); err != nil {
		return err
	}
	if f.Length, err = d.expr(w.GetLength()); err != nil {
		return err
	}
	f.Items, err = d.Facts(w.GetItems())
	return err
}

func (d *Decoder) list(texts []string) ([]sym.Expr, error) {
	if len(texts) == 0 {
		return nil, nil
	}
	exprs := make([]sym.Expr, len(texts))
	for i, text := range texts {
		var err error
		if exprs[i], err = d.expr(text); err != nil {
			return nil, err
		}
	}
	return exprs, nil
}

func (d *Decoder) expr(text string) (sym.Expr, error) {
	if text == "" {
		return sym.Unknown(), nil
	}
	if len(text) <= 4 && text[0] >= '0' && text[0] <= '9' {
		return sym.Decode(text) // most dims are short numbers, which parse faster than they look up
	}
	if e, ok := d.exprs.Load(text); ok {
		return e.(sym.Expr), nil
	}
	e, err := sym.Decode(text)
	if err == nil {
		d.exprs.Store(text, e)
	}
	return e, err
}
