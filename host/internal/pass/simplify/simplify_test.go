package simplify

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/plugin/registrytest"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

type values = []*graph.Value

func perm(axes ...int) *onnx.AttributeProto { return onnx.Attr("perm", axes) }

func (b *builder) cast(v *graph.Value, types ...dtype.Type) *graph.Value {
	for _, to := range types {
		dims := v.Fact.Dims
		v = b.op("Cast", "f32", v, onnx.Attr("to", to))
		v.Fact = fact.Tensor(to, dims...)
	}
	return v
}

func TestRewrites(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{})
	for _, c := range []struct {
		name, want string
		build      func(b *builder, x *graph.Value) values // x is f32[B,64]
	}{
		{"duplicates and dead nodes", "Relu Add", func(b *builder, x *graph.Value) values {
			b.op("custom::Unused", "f32 B", x)
			return values{b.op("Add", "f32 B 64", b.op("Relu", "f32 B 64", x), b.op("Relu", "f32 B 64", x))}
		}},
		{"random and unknown nodes", "RandomNormalLike RandomNormalLike Op Op", func(b *builder, x *graph.Value) values {
			return values{
				b.op("RandomNormalLike", "f32 B 64", x), b.op("RandomNormalLike", "f32 B 64", x),
				b.op("custom::Op", "f32 B 64", x), b.op("custom::Op", "f32 B 64", x),
			}
		}},
		{"outputs that are inputs, constants and repeats", "Relu Identity Identity:w Identity", func(b *builder, x *graph.Value) values {
			y := b.op("Relu", "f32 B 64", x)
			return values{x, weight("w", "f32 64"), y, y}
		}},
		{"transposes that cancel", "Identity", func(b *builder, x *graph.Value) values {
			return values{b.op("Transpose", "f32 B 64", b.op("Transpose", "f32 64 B", x), perm(1, 0))}
		}},
		{"a flip keeps its dims", "Slice", func(b *builder, x *graph.Value) values {
			return values{b.op("Slice", "f32 B 64", x, ints(-1), ints(-100), ints(1), ints(-1))}
		}},
		{"reshapes", "Reshape", func(b *builder, x *graph.Value) values {
			y := b.op("Reshape", "f32 B 8 8", x, ints(-1, 8, 8))
			return values{b.op("Unsqueeze", "f32 B 8 1 2 4", b.op("Reshape", "f32 B 8 2 4", y, ints(0, 0, 2, 4)), ints(2))}
		}},
		{"an exact cast chain", "Cast", func(b *builder, x *graph.Value) values {
			return values{b.cast(x, dtype.Float64, dtype.Float32, dtype.Int64)}
		}},
		{"a cast chain that rounds", "Cast Cast Cast Cast", func(b *builder, x *graph.Value) values {
			return values{b.cast(x, dtype.Float16, dtype.BFloat16, dtype.Int32, dtype.Float32)}
		}},
		{"a weight needed plain and transposed", "Gather:w MatMul:w_transposed", func(b *builder, x *graph.Value) values {
			w := weight("w", "f32 100 64")
			tied := constant("tied", w.Data)
			return values{b.op("Gather", "f32 B 64", w, b.input("i64 B")), b.op("MatMul", "f32 B 100", x, b.op("Transpose", "f32 64 100", tied, perm(1, 0)))}
		}},
		{"a quantized weight", "DequantizeLinear:w_transposed:scale MatMul", func(b *builder, x *graph.Value) values {
			w := b.op("DequantizeLinear", "f32 100 64", weight("w", "i8 100 64"), weight("scale", "f32 100"), onnx.Attr("axis", 0))
			return values{b.op("MatMul", "f32 B 100", x, b.op("Transpose", "f32 64 100", w))}
		}},
		{"what grows", "Expand:w Cast:half", func(b *builder, _ *graph.Value) values {
			return values{b.op("Expand", "f32 64 64", weight("w", "f32 64"), ints(64, 1)), b.cast(weight("half", "f16 512 512"), dtype.Float32)}
		}},
		{"what grows and shrinks again", "Add:w", func(b *builder, x *graph.Value) values {
			wide := b.op("Expand", "f32 64 64", weight("w", "f32 64"), ints(64, 1))
			return values{b.op("Add", "f32 B 64", x, b.op("ReduceSum", "f32 1 64", wide, ints(0)))}
		}},
		{"weight norm", "MatMul:v", func(b *builder, x *graph.Value) values {
			v := weight("v", "f32 64 64")
			unit := b.op("Div", "f32 64 64", v, b.op("ReduceL2", "f32 64 1", v, ints(1)))
			return values{b.op("MatMul", "f32 B 64", x, b.op("Mul", "f32 64 64", unit, weight("g", "f32 64 1")))}
		}},
		{"a chain that doubles", "Concat:w_1:w Neg Concat", func(b *builder, _ *graph.Value) values {
			w := weight("w", "f32 65536")
			w = b.op("Concat", "f32 131072", b.op("Neg", "f32 65536", w), w, onnx.Attr("axis", 0))
			return values{b.op("Concat", "f32 262144", b.op("Neg", "f32 131072", w), w, onnx.Attr("axis", 0))}
		}},
		{"many variants of one weight", "Floor:w Sum:w_1:w_2:w_3:w_4", func(b *builder, x *graph.Value) values {
			w, terms := weight("w", "f32 4096 1 64"), []any{x}
			for _, op := range []string{"Neg", "Abs", "Sin", "Cos", "Floor"} {
				terms = append(terms, b.op(op, "f32 4096 1 64", w))
			}
			return values{b.op("Sum", "f32 4096 B 64", terms...)}
		}},
		{"duplicates with sizes that depend on data", "NonZero Shape", func(b *builder, x *graph.Value) values {
			b.op("NonZero", "i64 2 ?a", x)
			b.op("NonZero", "i64 2 ?b", x)
			return values{b.sizes(fact.Vector(sym.Var("?b")))}
		}},
		{"a size that an Identity introduces", "ReduceMax Reshape Concat", func(b *builder, _ *graph.Value) values {
			b.op("Identity", "i64", b.op("ReduceMax", "i64", b.input("i64 B"))).Fact = fact.Scalar(sym.Var("?n"))
			return values{b.sizes(fact.Vector(sym.Var("?n"), sym.Int(2)))}
		}},
		{"subgraphs", "Relu If Shape Identity Identity Shape Identity Identity Shape", func(b *builder, x *graph.Value) values {
			outer := b.op("Relu", "f32 B 64", x)
			branch := func(attr string) graph.Subgraph {
				var inner builder
				same := inner.op("Relu", "f32 B 64", x)
				inner.Outputs = values{inner.sizes(fact.Vector(sym.Var("B"))), same, outer}
				return graph.Subgraph{Attr: attr, Graph: &inner.Graph}
			}
			return values{b.op("If", "i64 1", b.input("bool"), branch("then_branch"), branch("else_branch")), b.sizes(fact.Vector(sym.Var("B")))}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			var b builder
			if got := listing(b.simplified(t, s, 18, c.build(&b, b.input("f32 B 64"))...)); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestNamesAndAttributes(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{})
	var b builder
	y := b.op("Conv", "f32 unk0 8 ?h 6", b.input("f32 unk0 3 H 8"), weight("in0", "f32 8 3 5 3"))
	b.Nodes[0].Origin = &graph.Origin{Module: "encoder.layer.0.conv"}
	conv := b.simplified(t, s, 11, y).Nodes[0]
	got := []string{conv.Name, conv.Inputs[1].Name, conv.Outputs[0].Name, conv.Outputs[0].Fact.String()}
	for _, a := range conv.Attrs {
		got = append(got, fmt.Sprint(a.GetName(), a.GetInts()))
	}
	want := []string{
		"/encoder/layer.0/conv/Conv", "in0_1", "out0", "f32[unk0,8,unk1,6]",
		"auto_pad[]", "dilations[1 1]", "group[]", "kernel_shape[5 3]", "pads[0 0 0 0]", "strides[1 1]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestASizeWithoutASourceIsRefused(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{})
	var b builder
	b.input("f32 A*B")
	if _, err := Run(t.Context(), s, b.model(18, b.sizes(fact.Scalar(sym.Var("A")))), Options{}); err == nil || !strings.Contains(err.Error(), "cannot compute the sizes [A]") {
		t.Errorf("got %v", err)
	}
}

// The facts of these nodes come from what their inputs and attributes do not show.
func TestNodesWithOtherFactsFoldToOtherConstants(t *testing.T) {
	var b builder
	p := newSimplifier(t.Context(), registrytest.Session(t, registrytest.Setup{}), b.model(18), Options{})
	condition := constant("", weights.FromInts(dtype.Bool, nil, []int64{1}))
	for _, want := range []*fact.Fact{fact.Scalar(sym.Int(2)), fact.Scalar(sym.Int(3))} {
		branch := graph.Subgraph{Attr: "then_branch", Graph: &graph.Graph{}}
		for _, n := range []*graph.Node{
			{Domain: graph.HostDomain, Op: graph.SizesOp},
			{Op: "If", Inputs: values{condition}, Subgraphs: []graph.Subgraph{branch}},
		} {
			n.Outputs = values{{Fact: want}}
			if got, err := p.foldDefined(n); err != nil || len(got) != 1 {
				t.Fatalf("%s gives %d results and the error %v", n.Op, len(got), err)
			} else if !sym.EqualAll(got[0].Fact.Ints, want.Ints) {
				t.Errorf("%s folds to %v, want %v", n.Op, got[0].Fact.Ints, want.Ints)
			}
		}
	}
}

// BenchmarkRun simplifies layers that each have a weight to transpose, a size to compute and a no-op.
func BenchmarkRun(bench *testing.B) {
	s := registrytest.Session(bench, registrytest.Setup{})
	for _, nodes := range []int{3000, 10000, 100000} {
		bench.Run(fmt.Sprint(nodes), func(bench *testing.B) {
			bench.ReportAllocs()
			for bench.Loop() {
				bench.StopTimer()
				var b builder
				x := b.input("f32 B S 64")
				for layer := 0; len(b.Nodes) < nodes; layer++ {
					x = b.op("MatMul", "f32 B S 64", x, b.op("Transpose", "f32 64 64", weight(fmt.Sprint("w", layer), "f32 64 64")))
					x = b.op("Reshape", "f32 S B 64", x, b.sizes(fact.Vector(typed("f32 S B 64").Dims...)), onnx.Attr("allowzero", 1))
					x = b.op("Softmax", "f32 B S 64", b.op("Transpose", "f32 B S 64", b.cast(x, dtype.Float32), perm(1, 0, 2)))
				}
				m := b.model(18, x)
				bench.StartTimer()
				if _, err := Run(bench.Context(), s, m, Options{}); err != nil {
					bench.Fatal(err)
				}
			}
		})
	}
}
