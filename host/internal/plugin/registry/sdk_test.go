package registry

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// onSDK starts a plugin that is built on the SDK. Its rule x::Good passes its input on, and x::Odd acts first.
func onSDK(t *testing.T, act string) *Registry {
	c := install(t, map[string]script.Script{"p": {Rules: []script.Rule{{Op: "x::Good", Shape: true}, {Op: "x::Odd", Shape: true, Do: act}}}})
	if act == "hang" {
		c.Limits.CallTimeout.Duration = time.Second
	}
	return start(t, c, Options{})
}

// passOn checks that an operator's rule gives back a fact with this dim.
func passOn(ctx context.Context, s *Session, op, dim string) error {
	rule, err := s.Shape(op)
	if err != nil {
		return err
	}
	form, _ := proto.Marshal(&wire.Form{Rule: rule.Index, Inputs: 1, Outputs: 1})
	given := fact.Tensor(dtype.Float32, sym.Var(dim))
	want := wire.EncodeFact(given)
	given.NoZeros = true // which the rule drops, so that its answer is a new fact
	q := &wire.InferQuestion{Facts: [][]byte{wire.EncodeFact(given)}, Forms: [][]byte{form}, Nodes: []int32{0}, Places: []int32{0}, Inputs: []int32{0}}
	answer, err := s.Ask(ctx, rule, &wire.Question{Kind: &wire.Question_Infer{Infer: q}})
	if err == nil && !bytes.Equal(answer.GetInfer().GetFacts()[0], want) {
		return errors.New("the answer is to another question")
	}
	return err
}

func TestAnAbandonedCallHoldsUpNoOther(t *testing.T) {
	gate := filepath.Join(t.TempDir(), "gate")
	r := onSDK(t, "wait:"+gate)
	ctx, cancel := context.WithCancel(t.Context())
	s, abandoned := open(t, r, nil), make(chan error)
	go func() { abandoned <- passOn(ctx, s, "x::Odd", "a") }()
	plugintest.Eventually(t, "the call is in flight", func() bool { return plugintest.Exists(gate + ".in") })
	cancel()
	if err := <-abandoned; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	plugintest.Check(t, passOn(t.Context(), s, "x::Good", "b"))
	plugintest.Check(t, os.WriteFile(gate, nil, 0o600))
	for size := 1; size < 8<<20; size *= 2 { // the last ones fill the socket many times
		plugintest.Check(t, passOn(t.Context(), s, "x::Good", strings.Repeat("c", size)))
	}
	if restarts := r.Status().Plugins[0].Restarts; restarts > 0 {
		t.Errorf("%d restarts", restarts)
	}
}

func TestAFaultInAShapeRuleIsBlamedAndThePluginRestarts(t *testing.T) {
	for act, cause := range map[string]string{"crash": "panic: told to crash", "hang": "no answer within"} {
		t.Run(act, func(t *testing.T) {
			t.Parallel()
			s := open(t, onSDK(t, act), nil)
			wantError(t, passOn(t.Context(), s, "x::Odd", "a"), "the plugin p failed", cause)
			plugintest.Check(t, passOn(t.Context(), s, "x::Good", "b"))
		})
	}
}
