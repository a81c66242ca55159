package target

import (
	"testing"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// FuzzFile checks that a text is either refused with a message, or gives a target that can judge a node.
func FuzzFile(f *testing.F) {
	for _, name := range Names() {
		text, _ := Text(name)
		if _, err := parse(name, text); err != nil {
			f.Fatal(err)
		}
		f.Add(text)
	}
	f.Add([]byte("max_rank = 3\nforbidden_types = ['int64']\n[limits.Conv]\nstrides = [1, 2.5, 'a', [], {}]\ntype = ['f32']"))
	x := &graph.Value{Fact: fact.Tensor(dtype.Int64, sym.Ones(4)...)}
	conv := &graph.Node{Op: "Conv", Inputs: []*graph.Value{x, x}, Attrs: []*onnx.AttributeProto{onnx.Attr("strides", []int{1, 3})}}
	f.Fuzz(func(t *testing.T, text []byte) {
		target, err := parse("chip.toml", text)
		if err != nil {
			if err.Error() == "" {
				t.Fatal("the refusal has no message")
			}
		} else if objection := target.Objection(conv, 18); objection != "" && !target.Restricts() {
			t.Fatalf("a target that restricts nothing objects to %s", objection)
		}
	})
}
