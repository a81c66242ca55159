package wire

import (
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// EncodeFact returns f as an encoded Fact. Equal facts give equal bytes, so the encoding serves as a key too.
// Nil knows nothing.
func EncodeFact(f *fact.Fact) []byte {
	encoded, _ := proto.Marshal(factMessage(f)) // the text of an expression is always UTF-8, so this cannot fail
	return encoded
}

// Keys makes map keys of facts. Many values share a fact, so it encodes each once. The zero Keys is ready,
// and safe for concurrent use.
type Keys struct{ encoded sync.Map }

// Append appends the length of f's encoding and then that encoding, for a key that has other parts.
func (k *Keys) Append(key []byte, f *fact.Fact) []byte {
	encoded, ok := k.encoded.Load(f)
	if !ok {
		encoded, _ = k.encoded.LoadOrStore(f, EncodeFact(f))
	}
	return protowire.AppendBytes(key, encoded.([]byte))
}

// EncodeFacts encodes each fact.
func EncodeFacts(facts []*fact.Fact) [][]byte { return mapped(facts, EncodeFact) }

func factMessage(f *fact.Fact) *Fact {
	if f == nil {
		return &Fact{}
	}
	m := &Fact{
		Kind: FactKind(f.Kind), Type: int32(f.Type), Ranked: f.Ranked, NoZeros: f.NoZeros,
		Dims: mapped(f.Dims, exprText), Ints: mapped(f.Ints, exprText), Reals: mapped(f.Reals, realMessage),
	}
	if f.Kind > fact.KindTensor {
		m.Elem, m.Length, m.Items = factMessage(f.Elem), exprText(f.Length), mapped(f.Items, factMessage)
	}
	return m
}

func realMessage(r fact.Real) *Real {
	if r.Den == 0 {
		return &Real{Value: r.Value}
	}
	return &Real{Value: r.Value, Numerator: exprText(r.Num), Denominator: r.Den}
}

func exprText(e sym.Expr) string {
	if e.IsUnknown() {
		return ""
	}
	return e.Encode()
}

func mapped[From, To any](list []From, change func(From) To) []To {
	changed := make([]To, len(list))
	for i, from := range list {
		changed[i] = change(from)
	}
	return changed
}
