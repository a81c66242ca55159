package schema

import (
	"slices"
	"strings"
	"testing"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
)

func TestTablesAreSorted(t *testing.T) {
	for _, text := range []table{onnxTable, torchTable} {
		if !slices.IsSorted(strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")) {
			t.Errorf("%.60s: not sorted", text)
		}
	}
}

func TestEveryONNXLineIsFound(t *testing.T) {
	for _, line := range slices.Collect(onnxTable.withPrefix(""))[1:] {
		f := strings.Split(line, "\t")
		op := ONNX(f[0], f[1], parseInt(f[2]))
		if (op == nil) != (f[3] == "d") {
			t.Fatalf("%v: got %v", f[:4], op)
		}
		if op == nil {
			continue
		}
		if first := FirstOpset(f[0], f[1]); op.Since != parseInt(f[2]) || op.RuntimeOnly && first != 0 && op.Since >= first {
			t.Errorf("%v: since %d, standard from %d", f[:4], op.Since, first)
		}
		for _, p := range slices.Concat(op.Inputs, op.Outputs) {
			if p.Tensors == 0 && p.Sequences == 0 && !p.Other {
				t.Errorf("%v: %s takes no type", f[:3], p.Name)
			}
		}
		for _, a := range op.Attrs {
			if a.Type == onnx.AttributeProto_UNDEFINED {
				t.Errorf("%v: %s has no type", f[:3], a.Name)
			}
		}
	}
}

func TestVersionInForce(t *testing.T) {
	for _, c := range []struct {
		domain, op   string
		opset, since int
		runtimeOnly  bool
	}{
		{"", "Slice", 9, 1, false},
		{"ai.onnx", "Slice", 12, 11, false},
		{"", "Gelu", 19, 0, false},
		{"", "Upsample", 9, 9, false},
		{"", "Upsample", 10, 0, false},
		{"", "LayerNormalization", 16, 1, true},
		{"", "LayerNormalization", 17, 17, false},
		{"ai.onnx.ml", "LabelEncoder", 3, 2, false},
		{"com.microsoft", "Gelu", 1, 1, true},
		{"acme", "Add", 9, 0, false},
		{"", "Ad", 9, 0, false},
		{"", "Add\t007", 9, 0, false},
	} {
		var got Op
		if op := ONNX(c.domain, c.op, c.opset); op != nil {
			got = *op
		}
		if got.Since != c.since || got.RuntimeOnly != c.runtimeOnly {
			t.Errorf("%+v: since %d, runtime only %v", c, got.Since, got.RuntimeOnly)
		}
	}
	for op, want := range map[string]int{"LayerNormalization": 17, "GroupNormalization": 21, "SimplifiedLayerNormalization": 0} {
		if got := FirstOpset("", op); got != want {
			t.Errorf("FirstOpset(%s) = %d, want %d", op, got, want)
		}
	}
}

func TestParamsAndAttrs(t *testing.T) {
	concat, gemm, loop := ONNX("", "Concat", 13), ONNX("", "Gemm", 13), ONNX("", "Loop", 16)
	if concat.Input(7) != &concat.Inputs[0] || concat.Output(1) != nil || concat.Input(-1) != nil || !concat.Attr("axis").Required {
		t.Errorf("Concat: %+v", concat)
	}
	if !gemm.Input(2).Optional || gemm.MinInputs != 2 || gemm.Attr("alpha").Default.GetF() != 1 || gemm.Attr("gamma") != nil {
		t.Errorf("Gemm: %+v", gemm)
	}
	if p := loop.Input(5); !p.Heterogeneous || !p.Other || !p.Sequences.Has(dtype.Bool) {
		t.Errorf("Loop: %+v", p)
	}
	if got := ONNX("", "MeanVarianceNormalization", 13).Attr("axes").Default.GetInts(); !slices.Equal(got, []int64{0, 2, 3}) {
		t.Errorf("default axes: %v", got)
	}
}

func TestDomains(t *testing.T) {
	if !KnownDomain("") || !KnownDomain("com.microsoft") || KnownDomain("com") || KnownDomain("ai.onnx\tAdd") {
		t.Error("KnownDomain is wrong")
	}
	if ops := Operators(""); ops[0] != "Abs" || ops[1] != "Acos" || slices.Contains(ops, "ZipMap") {
		t.Errorf("Operators: %v", ops)
	}
}

func TestKernels(t *testing.T) {
	if set, ok := KernelTypes("", "Conv", 18, "T"); !ok || !set.Has(dtype.Float32) || set.Has(dtype.BFloat16) {
		t.Errorf("Conv: %v, %v", set, ok)
	}
	// This kernel names its constraint after the input.
	if set, _ := KernelTypes("", "Reshape", 18, "tensor(int64)"); set.String() != "i64" {
		t.Errorf("Reshape: %v", set)
	}
	if _, ok := KernelTypes("", "Conv", 18, "U"); ok {
		t.Error("Conv has no variable U")
	}
	if !HasKernel("", "RoiAlign", 21) || HasKernel("", "RoiAlign", 22) || HasKernel("", "Nothing", 18) {
		t.Error("HasKernel is wrong")
	}
}
