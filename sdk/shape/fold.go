package shape

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// maxBatchedRecipe keeps the answer to a batch small. The host asks again for a larger recipe, if it comes to need it.
const maxBatchedRecipe = 64 << 10

// folding is the state of a node whose value the host asks for.
type folding struct {
	data    map[int32][]byte
	results []*Value
	asks    bool
}

// SetValue says what the output is if the node's inputs are all constant. The rule must be marked Pure.
// build is called only when the host wants to fold the node. Its result has the output's type, and is
// reshaped to the output's dims if those are numbers.
func (o Output) SetValue(build func() *Value) {
	if o.node != nil && o.node.folding != nil {
		o.node.folding.results[o.index] = o.build(build)
	}
}

// SetMoved is SetValue for a Value that only moves elements. A small output then also gets those of its elements that
// the inputs' facts hold, symbolic ones included. Set the output's type and dims first.
func (o Output) SetMoved(build func() *Value) {
	o.SetValue(build)
	if o.node == nil || o.node.folding != nil || slices.ContainsFunc(o.f.Dims, isSymbolic) {
		return
	}
	if count, ok := o.f.Count(); ok && count > 0 && fact.Holds(o.f.Type, count) {
		if v := o.build(build); v != nil && v.hasElements() {
			o.f.Ints, o.f.Reals = v.elements()
		}
	}
}

func isSymbolic(e sym.Expr) bool {
	_, number := e.Const()
	return !number
}

// build returns nil if there is no value. A node that cannot run has none, and inference alone decides whether to say so.
func (o Output) build(build func() *Value) (v *Value) {
	failure := outcome.Run(func() {
		built := build()
		if built.Type() != o.f.Type {
			return
		}
		if _, ok := o.f.Count(); ok {
			if dims := o.node.Numbers(o.f.Dims...); !slices.Equal(dims, built.kernel.GetDims()) {
				built = built.Reshape(dims...)
			}
		}
		v = built
	})
	if failure.GetKind() == wire.FailureKind_FAILURE_KIND_BUG {
		outcome.Fail(failure)
	}
	return v
}

// Data returns the elements of an input, for a Value that kernels alone cannot describe. If the input is larger than
// 1 MiB, there is no Value. Unless the input's fact holds integers, the first call costs a round trip to the host.
func (in Input) Data() *onnx.TensorProto {
	n := in.node
	dims := n.Numbers(in.Dims()...)
	if floats, ok := in.Fact().Floats(); ok && in.Type().HasCodec() {
		if ints, ok := in.Consts(); ok {
			return onnx.IntTensor(in.Type(), dims, ints)
		}
		return onnx.FloatTensor(in.Type(), dims, floats)
	}
	if n.folding == nil || n.folding.data[int32(in.index)] == nil {
		n.askForData()
	}
	return &onnx.TensorProto{DataType: new(int32(in.Type())), Dims: dims, RawData: n.folding.data[int32(in.index)]}
}

// askForData ends the building of a value, and has the host send the inputs' elements if it has not yet.
func (n *Node) askForData() {
	if n.folding != nil {
		n.folding.asks = true
	}
	n.Stop()
}

// AnswerFold runs the rule of each node for the recipe of its results. Plugins leave this call to sdk.Serve.
func AnswerFold(q *wire.FoldQuestion, rule func(index int32) Func, settings string, d *wire.Decoder) *wire.FoldAnswer {
	w := &walk{InferQuestion: &wire.InferQuestion{Fresh: sym.FreshMark}, answer: &wire.InferAnswer{}, decoder: d, settings: settings}
	answer := &wire.FoldAnswer{}
	for _, encoded := range q.GetNodes() {
		recipe := &wire.Recipe{}
		if failure := outcome.Run(func() { recipe = w.fold(encoded, rule) }); failure.GetKind() == wire.FailureKind_FAILURE_KIND_BUG {
			recipe.Bug = failure.GetMessage()
		}
		if len(q.GetNodes()) > 1 && proto.Size(recipe) > maxBatchedRecipe {
			recipe = &wire.Recipe{Asks: true}
		}
		answer.Recipes = append(answer.Recipes, recipe)
	}
	return answer
}

func (w *walk) fold(encoded []byte, rule func(int32) Func) *wire.Recipe {
	var asked wire.FoldNode
	if err := proto.Unmarshal(encoded, &asked); err != nil {
		outcome.Invalid("%v", err)
	}
	f := newForm(asked.GetForm(), rule)
	state := &folding{data: asked.GetData(), results: make([]*Value, f.GetOutputs())}
	n := &Node{walk: w, form: &f, inputs: w.decode(asked.GetInputs()), outputs: make([]fact.Fact, f.GetOutputs()), folding: state}
	for i, in := range n.inputs {
		if in.Kind == fact.KindUnknown {
			n.inputs[i] = nil
		}
	}
	n.applySchema()
	f.infer(n)
	if slices.Contains(state.results, nil) {
		return &wire.Recipe{Asks: state.asks}
	}
	recipe, added := &wire.Recipe{}, map[*Value]int32{}
	for _, v := range state.results {
		recipe.Results = append(recipe.Results, v.addTo(recipe, added))
	}
	return recipe
}

// addTo lists v's kernel after those of its operands, and returns its index.
func (v *Value) addTo(recipe *wire.Recipe, added map[*Value]int32) int32 {
	if _, ok := added[v]; !ok {
		k := proto.CloneOf(v.kernel)
		for _, o := range v.operands {
			k.Operands = append(k.Operands, o.addTo(recipe, added))
		}
		added[v], recipe.Kernels = int32(len(recipe.Kernels)), append(recipe.Kernels, k)
	}
	return added[v]
}
