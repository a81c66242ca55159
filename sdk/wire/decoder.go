package wire

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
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

var errNotProtobuf = errors.New("a fact is not protobuf")

// A Decoder reads lazy fields, and checks that facts are well formed. It reads each distinct form and expression once,
// so keep one for a request, and change no form. The zero Decoder is ready, and safe for concurrent use.
type Decoder struct {
	mu    sync.Mutex
	exprs cache[sym.Expr]
	forms cache[*Form]
}

type cache[T any] map[string]T

func (c *cache[T]) get(encoded []byte, decode func([]byte) (T, error)) (T, error) {
	value, ok := (*c)[string(encoded)]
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
	(*c)[string(encoded)] = value
	return value, nil
}

// Form decodes a form.
func (d *Decoder) Form(encoded []byte) (*Form, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.forms.get(encoded, func(encoded []byte) (*Form, error) {
		form := new(Form)
		return form, proto.Unmarshal(encoded, form)
	})
}

// Facts decodes each fact.
func (d *Decoder) Facts(encoded [][]byte) ([]*fact.Fact, error) {
	facts := make([]*fact.Fact, len(encoded))
	for i := range encoded {
		var err error
		if facts[i], err = d.Fact(encoded[i]); err != nil {
			return nil, err
		}
	}
	return facts, nil
}

// Fact decodes one fact.
func (d *Decoder) Fact(encoded []byte) (*fact.Fact, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.fact(encoded, 0)
}

// field is one field of a message, with its content in number or in bytes.
type field struct {
	tag    uint64
	number uint64
	bytes  []byte
}

func (f field) is(number protowire.Number, wireType protowire.Type) bool {
	return f.tag == protowire.EncodeTag(number, wireType)
}

// cutField splits off the first field of a message.
func cutField(message []byte) (f field, rest []byte, err error) {
	number, wireType, size := protowire.ConsumeTag(message)
	if size < 0 {
		return f, nil, errNotProtobuf
	}
	switch f.tag, message = protowire.EncodeTag(number, wireType), message[size:]; wireType {
	case protowire.VarintType:
		f.number, size = protowire.ConsumeVarint(message)
	case protowire.Fixed64Type:
		f.number, size = protowire.ConsumeFixed64(message)
	case protowire.BytesType:
		f.bytes, size = protowire.ConsumeBytes(message)
	default:
		size = protowire.ConsumeFieldValue(number, wireType, message)
	}
	if size < 0 {
		return f, nil, errNotProtobuf
	}
	return f, message[size:], nil
}

func (d *Decoder) fact(encoded []byte, depth int) (*fact.Fact, error) {
	if depth > maxNesting {
		return nil, fmt.Errorf("containers are nested more than %d deep, which is the limit", maxNesting)
	}
	var (
		f                    fact.Fact
		kind, elemType       int32
		usualDims, usualInts [8]sym.Expr
		dims, ints           = usualDims[:0], usualInts[:0]
		elem, length         []byte
	)
	for len(encoded) > 0 {
		next, rest, err := cutField(encoded)
		switch encoded = rest; {
		case next.is(factDims, protowire.BytesType) && err == nil:
			dims = append(dims, sym.Expr{})
			dims[len(dims)-1], err = d.expr(next.bytes)
		case next.is(factInts, protowire.BytesType) && err == nil:
			ints = append(ints, sym.Expr{})
			ints[len(ints)-1], err = d.expr(next.bytes)
		case err != nil:
		case next.is(factKind, protowire.VarintType):
			kind = int32(next.number)
		case next.is(factType, protowire.VarintType):
			elemType = int32(next.number)
		case next.is(factRanked, protowire.VarintType):
			f.Ranked = next.number != 0
		case next.is(factNoZeros, protowire.VarintType):
			f.NoZeros = next.number != 0
		case next.is(factReals, protowire.BytesType):
			f.Reals = append(f.Reals, fact.Real{})
			err = d.real(&f.Reals[len(f.Reals)-1], next.bytes)
		case next.is(factElem, protowire.BytesType):
			elem = append(elem, next.bytes...) // the parts of a message merge
		case next.is(factLength, protowire.BytesType):
			length = next.bytes
		case next.is(factItems, protowire.BytesType):
			f.Items = append(f.Items, nil)
			f.Items[len(f.Items)-1], err = d.fact(next.bytes, depth+1)
		}
		if err != nil {
			return nil, err
		}
	}
	if kind < 0 || FactKind(kind) > FactKind_FACT_KIND_MAP || elemType != 0 && !dtype.Type(elemType).Valid() {
		return nil, fmt.Errorf("a fact has kind %d and type %d", kind, elemType)
	}
	var err error
	switch f.Kind, f.Type = fact.Kind(kind), dtype.Type(elemType); f.Kind {
	case fact.KindUnknown:
		f = fact.Fact{}
	case fact.KindTensor:
		f.Items = nil
		f.Dims, f.Ints = append(f.Dims, dims...), append(f.Ints, ints...)
		err = checkTensor(&f)
	default:
		f.Reals, f.NoZeros = nil, false
		if f.Length, err = d.expr(length); err == nil {
			f.Elem, err = d.fact(elem, depth+1)
		}
	}
	return &f, err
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

func (d *Decoder) real(r *fact.Real, encoded []byte) (err error) {
	var numerator []byte
	for len(encoded) > 0 {
		var next field
		switch next, encoded, err = cutField(encoded); {
		case err != nil:
			return err
		case next.is(realValue, protowire.Fixed64Type):
			r.Value = math.Float64frombits(next.number)
		case next.is(realNumerator, protowire.BytesType):
			numerator = next.bytes
		case next.is(realDenominator, protowire.VarintType):
			r.Den = int64(next.number)
		}
	}
	if r.Den != 0 {
		r.Num, err = d.expr(numerator)
	}
	return err
}

func (d *Decoder) expr(text []byte) (sym.Expr, error) {
	if len(text) == 0 {
		return sym.Unknown(), nil
	}
	// Most dims are short numbers, which are read faster than they are looked up.
	n := int64(0)
	for _, c := range text {
		if c < '0' || c > '9' || len(text) > 9 {
			return d.exprs.get(text, func(text []byte) (sym.Expr, error) { return sym.Decode(string(text)) })
		}
		n = 10*n + int64(c-'0')
	}
	return sym.Int(n), nil
}
