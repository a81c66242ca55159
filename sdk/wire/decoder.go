package wire

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

const (
	// maxNesting is the most containers that may lie inside each other.
	maxNesting = 100
	// A cache holds at most maxCached entries, whose encodings take at most maxCachedSize bytes each.
	maxCached, maxCachedSize = 2048, 4096
)

// A Decoder reads the facts and forms that messages hold as bytes, and checks that facts are well formed. It caches forms
// and expressions, so keep one for a whole request, and do not change a form.
//
// The zero Decoder is ready, and safe for concurrent use.
type Decoder struct {
	mu    sync.Mutex
	exprs cache[sym.Expr]
	forms cache[*Form]
}

type cache[T any] map[string]T

func (c *cache[T]) get(encoded string, decode func(string) (T, error)) (T, error) {
	value, ok := (*c)[encoded]
	if ok {
		return value, nil
	}
	value, err := decode(encoded)
	if err != nil || len(encoded) > maxCachedSize {
		return value, err
	}
	if *c == nil {
		*c = cache[T]{}
	} else if len(*c) == maxCached {
		clear(*c)
	}
	(*c)[encoded] = value
	return value, nil
}

// Form decodes a form.
func (d *Decoder) Form(encoded []byte) (*Form, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.forms.get(string(encoded), func(string) (*Form, error) {
		form := new(Form)
		return form, proto.Unmarshal(encoded, form)
	})
}

// Facts decodes each fact.
func (d *Decoder) Facts(encoded [][]byte) ([]*fact.Fact, error) { return each(encoded, d.Fact) }

// Fact decodes one fact.
func (d *Decoder) Fact(encoded []byte) (*fact.Fact, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var message Fact
	if proto.Unmarshal(encoded, &message) != nil {
		return nil, errors.New("a fact is not protobuf")
	}
	return d.fact(&message, 0)
}

func (d *Decoder) fact(m *Fact, depth int) (*fact.Fact, error) {
	if depth > maxNesting {
		return nil, fmt.Errorf("containers are nested more than %d deep, which is the limit", maxNesting)
	}
	if m.GetKind() < 0 || m.GetKind() > FactKind_FACT_KIND_MAP || m.GetType() != 0 && !dtype.Type(m.GetType()).Valid() {
		return nil, fmt.Errorf("a fact has kind %d and type %d", m.GetKind(), m.GetType())
	}
	f := &fact.Fact{Kind: fact.Kind(m.GetKind()), Type: dtype.Type(m.GetType()), Ranked: m.GetRanked()}
	var errs [3]error
	switch f.Kind {
	case fact.KindUnknown:
		return &fact.Fact{}, nil
	case fact.KindTensor:
		f.NoZeros = m.GetNoZeros()
		f.Dims, errs[0] = each(m.GetDims(), d.expr)
		f.Ints, errs[1] = each(m.GetInts(), d.expr)
		f.Reals, errs[2] = each(m.GetReals(), d.real)
		return f, cmp.Or(cmp.Or(errs[:]...), checkTensor(f))
	default:
		inner := func(m *Fact) (*fact.Fact, error) { return d.fact(m, depth+1) }
		f.Length, errs[0] = d.expr(m.GetLength())
		f.Elem, errs[1] = inner(m.GetElem())
		f.Items, errs[2] = each(m.GetItems(), inner)
		return f, cmp.Or(errs[:]...)
	}
}

// each decodes a list. An empty one is nil.
func each[From, To any](list []From, decode func(From) (To, error)) (decoded []To, err error) {
	decoded = slices.Grow(decoded, len(list))
	for _, from := range list {
		to, err := decode(from)
		if err != nil {
			return nil, err
		}
		decoded = append(decoded, to)
	}
	return decoded, nil
}

func checkTensor(f *fact.Fact) error {
	if len(f.Dims) > fact.MaxRank {
		return fmt.Errorf("rank %d is above the limit of %d", len(f.Dims), fact.MaxRank)
	}
	if !f.Ranked && len(f.Dims) > 0 {
		return errors.New("a fact has dims but no rank")
	}
	if i := slices.IndexFunc(f.Dims, func(dim sym.Expr) bool { n, _ := dim.Const(); return n < 0 }); i >= 0 {
		return fmt.Errorf("a fact has the negative dim %s", f.Dims[i])
	}
	if held := len(f.Ints) + len(f.Reals); held > 0 {
		if count, ok := f.Count(); !ok || count != int64(held) || f.Type.IsFloat() != (len(f.Ints) == 0) {
			return fmt.Errorf("a fact of %s has %d integer and %d floating-point elements", f, len(f.Ints), len(f.Reals))
		}
	}
	return nil
}

func (d *Decoder) real(m *Real) (r fact.Real, err error) {
	if r.Value, r.Den = m.GetValue(), m.GetDenominator(); r.Den != 0 {
		r.Num, err = d.expr(m.GetNumerator())
	}
	return r, err
}

func (d *Decoder) expr(text string) (sym.Expr, error) {
	if text == "" {
		return sym.Unknown(), nil
	}
	return d.exprs.get(text, sym.Decode)
}
