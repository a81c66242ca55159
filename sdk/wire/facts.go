package wire

import (
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// Facts are most of what crosses, so they go straight to and from their encoding, and not through the
// generated messages. These are the fields of Fact and of Real.
const (
	factKind protowire.Number = iota + 1
	factType
	factRanked
	factDims
	factInts
	factReals
	factElem
	factLength
	factItems
	factNoZeros
)

const (
	realValue protowire.Number = iota + 1
	realNumerator
	realDenominator
)

// usualFact is room for the encoding of most facts.
const usualFact = 48

// EncodeFact returns f as an encoded Fact. Equal facts give equal bytes. Nil knows nothing.
func EncodeFact(f *fact.Fact) []byte { return AppendFact(make([]byte, 0, usualFact), f) }

// EncodeFacts encodes each fact.
func EncodeFacts(facts []*fact.Fact) [][]byte {
	encoded := make([][]byte, len(facts))
	for i, f := range facts {
		encoded[i] = EncodeFact(f)
	}
	return encoded
}

// AppendFact appends what EncodeFact returns.
func AppendFact(b []byte, f *fact.Fact) []byte {
	if f == nil {
		return b
	}
	b = appendNumber(appendNumber(b, factKind, uint64(f.Kind)), factType, uint64(f.Type))
	b = appendNumber(b, factRanked, protowire.EncodeBool(f.Ranked))
	for _, dim := range f.Dims {
		b = appendExpr(b, factDims, dim)
	}
	for _, element := range f.Ints {
		b = appendExpr(b, factInts, element)
	}
	for _, r := range f.Reals {
		var body int
		b, body = begin(b, factReals)
		b = protowire.AppendFixed64(protowire.AppendTag(b, realValue, protowire.Fixed64Type), math.Float64bits(r.Value))
		if r.Den != 0 {
			b = appendNumber(appendExpr(b, realNumerator, r.Num), realDenominator, uint64(r.Den))
		}
		b = end(b, body)
	}
	if f.Kind > fact.KindTensor {
		b = appendExpr(appendInner(b, factElem, f.Elem), factLength, f.Length)
		for _, item := range f.Items {
			b = appendInner(b, factItems, item)
		}
	}
	return appendNumber(b, factNoZeros, protowire.EncodeBool(f.NoZeros))
}

func appendNumber(b []byte, field protowire.Number, n uint64) []byte {
	if n == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), n)
}

func appendExpr(b []byte, field protowire.Number, e sym.Expr) []byte {
	b, body := begin(b, field)
	if !e.IsUnknown() {
		b = e.AppendEncoded(b)
	}
	return end(b, body)
}

func appendInner(b []byte, field protowire.Number, f *fact.Fact) []byte {
	b, body := begin(b, field)
	return end(AppendFact(b, f), body)
}

// begin starts a field of unknown length, and returns where its content starts.
func begin(b []byte, field protowire.Number) ([]byte, int) {
	b = append(protowire.AppendTag(b, field, protowire.BytesType), 0)
	return b, len(b)
}

// end fills in the length of the field whose content starts at body.
func end(b []byte, body int) []byte {
	var length [10]byte
	if size := len(b) - body; size >= 0x80 {
		return slices.Replace(b, body-1, body, protowire.AppendVarint(length[:0], uint64(size))...)
	}
	b[body-1] = byte(len(b) - body)
	return b
}

// EncodeForm returns the encoding of a form whose node is encoded already.
func EncodeForm(f *Form, node []byte) []byte {
	const formNode, usualSize = 6, 16
	encoded, _ := proto.MarshalOptions{}.MarshalAppend(make([]byte, 0, usualSize+len(node)), f) // numbers cannot fail
	return protowire.AppendBytes(protowire.AppendTag(encoded, formNode, protowire.BytesType), node)
}
