package wire

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// randomFact returns a fact, and the message that stands for it.
func randomFact(rng *rand.Rand) (*fact.Fact, *Fact) {
	expr := func() (sym.Expr, string) {
		e := []sym.Expr{sym.Int(rng.Int64N(1 << rng.IntN(62))), sym.Var("B").MulInt(3).AddInt(-1), sym.VarIn(strings.Repeat("é ", 90), -2, 7)}[rng.IntN(3)]
		if rng.IntN(8) == 0 {
			return sym.Unknown(), ""
		}
		return e, e.Encode()
	}
	f, m := &fact.Fact{Kind: fact.KindTensor, Type: dtype.Float32, Ranked: true}, &Fact{}
	switch count := 1 + rng.IntN(12); rng.IntN(6) {
	case 0:
		f = &fact.Fact{}
	case 1:
		for range count {
			e, text := expr()
			f.Dims, m.Dims = append(f.Dims, e), append(m.Dims, text)
		}
	case 2:
		f.Type, f.NoZeros, f.Dims, m.Dims = dtype.Int64, true, sym.Ints(int64(count)), []string{sym.Int(int64(count)).Encode()}
		for range count {
			e, text := expr()
			f.Ints, m.Ints = append(f.Ints, e), append(m.Ints, text)
		}
	case 3:
		e, text := expr()
		f.Dims, f.Reals = sym.Ints(2), []fact.Real{{Value: rng.NormFloat64()}, {Num: e, Den: int64(count)}}
		m.Dims, m.Reals = []string{"2"}, []*Real{{Value: f.Reals[0].Value}, {Numerator: text, Denominator: int64(count)}}
	case 4:
		f = fact.Unranked(dtype.Bool)
	default:
		f = &fact.Fact{Kind: fact.KindSequence}
		f.Length, m.Length = expr()
		f.Elem, m.Elem = randomFact(rng)
		for range count % 3 {
			item, message := randomFact(rng)
			f.Items, m.Items = append(f.Items, item), append(m.Items, message)
		}
	}
	m.Kind, m.Type, m.Ranked, m.NoZeros = FactKind(f.Kind), int32(f.Type), f.Ranked, f.NoZeros
	return f, m
}

func TestFactsCrossAsTheProtocolStates(t *testing.T) {
	rng, decoder := rand.New(rand.NewPCG(1, 2)), new(Decoder)
	for range 3 * maxCached {
		f, want := randomFact(rng)
		if got := new(Fact); proto.Unmarshal(EncodeFact(f), got) != nil || !proto.Equal(got, want) {
			t.Fatalf("%s was encoded as %v, want %v", f, got, want)
		}
		encoded, _ := proto.Marshal(want)
		encoded = append(encoded, "\xa8\x06\x01\xb2\x06\x02ab"...) // fields of a later version
		if got, err := decoder.Fact(encoded); err != nil || !bytes.Equal(EncodeFact(got), EncodeFact(f)) {
			t.Fatalf("%v was decoded as %s, %v", want, got, err)
		}
	}
}

func TestMalformedFactsAreRefused(t *testing.T) {
	deep := &fact.Fact{}
	for range maxNesting + 1 {
		deep = &fact.Fact{Kind: fact.KindOptional, Elem: deep}
	}
	whole := EncodeFact(fact.Tensor(dtype.Float32, sym.Var("batch")))
	for want, encoded := range map[string][]byte{
		"not protobuf":     whole[:len(whole)-1],
		"nested more than": EncodeFact(deep),
		"negative dim -1":  EncodeFact(fact.Tensor(dtype.Float32, sym.Int(-1))),
		"dims but no rank": EncodeFact(&fact.Fact{Kind: fact.KindTensor, Dims: sym.Ints(1)}),
		"2 integer":        EncodeFact(&fact.Fact{Kind: fact.KindTensor, Type: dtype.Int64, Ranked: true, Ints: sym.Ints(1, 2)}),
	} {
		if _, err := new(Decoder).Fact(encoded); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
}
