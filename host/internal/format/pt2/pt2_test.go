package pt2

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/program"
)

const (
	demoPath     = "../../../../examples/demo.pt2"
	modelEntry   = "models/model.json"
	weightsEntry = "data/weights/model_weights_config.json"
)

// entries is an archive's content, without its root folder.
type entries map[string]string

func demo(t testing.TB) entries {
	r, err := zip.OpenReader(demoPath)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = r.Close() }()
	e := entries{}
	for _, f := range r.File {
		content, err := f.Open()
		if err != nil {
			t.Fatal(err)
		}
		data, err := io.ReadAll(content)
		if err != nil {
			t.Fatal(err)
		}
		e[strings.TrimPrefix(f.Name, "demo/")] = string(data)
	}
	return e
}

func (e entries) zip(t testing.TB, root string, method uint16) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(e)) {
		f, err := w.CreateHeader(&zip.FileHeader{Name: root + name, Method: method})
		if err == nil {
			_, err = io.WriteString(f, e[name])
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func openBytes(t testing.TB, data []byte, names program.Naming) (*program.Program, error) {
	path := filepath.Join(t.TempDir(), "mödel 1.pt2")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	p, file, err := Open(path, names)
	if err == nil {
		t.Cleanup(func() { _ = file.Close() })
	}
	return p, err
}

func TestDemo(t *testing.T) {
	p, file, err := Open(demoPath, program.Naming{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	g, conv := p.Graph, p.Graph.Nodes[0]
	got := []string{
		g.Inputs[0].Name, g.Inputs[0].Recorded.String(), g.OutputNames[0], g.Outputs[0].Recorded.String(),
		conv.Call.GetOp(), conv.Inputs[1].Name, conv.Origin.Module, strings.Split(conv.Origin.Source(), ":")[0],
	}
	want := []string{
		"image", "f32[image_0,3,32,32]", "probabilities", "f32[image_0,10]",
		"aten::conv2d.default", "features.0.weight", "features.0", "make_demo.py",
	}
	if !slices.Equal(got, want) || len(p.Guards.Conditions()) > 0 || p.Examples["image_0"] != 2 {
		t.Errorf("got %q, guards %q, examples %v", got, p.Guards.Conditions(), p.Examples)
	}
	if l := conv.Outputs[0].Layout(); !slices.Equal(l.GetSizes(), []int64{2, 8, 32, 32}) || l.GetStrides()[1] != 1024 {
		t.Errorf("the layout is %v", l)
	}
}

func TestRepackedArchivesHoldTheSameWeights(t *testing.T) {
	var first []proto.Message
	for _, data := range [][]byte{demo(t).zip(t, "demo/", zip.Store), demo(t).zip(t, "", zip.Deflate), demo(t).zip(t, "a/b/", zip.Deflate)} {
		p, err := openBytes(t, data, program.Naming{})
		if err != nil {
			t.Fatal(err)
		}
		var tensors []proto.Message
		for _, n := range p.Graph.Nodes {
			for _, in := range n.Inputs {
				if in.Data == nil {
					continue
				}
				tensor, err := in.Data.Proto()
				if err != nil {
					t.Fatal(err)
				}
				tensors = append(tensors, tensor)
			}
		}
		if first == nil {
			first = tensors
		}
		if len(tensors) != 12 || !slices.EqualFunc(first, tensors, proto.Equal) {
			t.Errorf("the %d weights differ", len(tensors))
		}
	}
}

func TestRefusals(t *testing.T) {
	replace := func(entry, old, with string) func(entries) {
		return func(e entries) {
			if !strings.Contains(e[entry], old) {
				t.Fatalf("%s has no %s", entry, old)
			}
			e[entry] = strings.Replace(e[entry], old, with, 1)
		}
	}
	nested := strings.Repeat(`{"inputs":[{"arg":{"as_graph":{"graph":{"nodes":[`, maxNesting+1)
	for _, c := range []struct {
		message string
		change  func(entries)
	}{
		{"2.8 or older", func(e entries) { e["data/weights/model.pt"] = "" }},
		{"2.8 or older", func(e entries) { clear(e); e["serialized_exported_program.json"] = "{}" }},
		{"newer than opdock knows", replace(modelEntry, `"major": 8`, `"major": 9`)},
		{"holds no program", func(e entries) { delete(e, modelEntry) }},
		{"AOTInductor", func(e entries) { delete(e, modelEntry); e["data/aotinductor/model/a.so"] = "" }},
		{"several programs: a, b", func(e entries) { delete(e, modelEntry); e["models/a.json"], e["models/b.json"] = "", "" }},
		{"big-endian", func(e entries) { e["byteorder"] = "big" }},
		{"is pickled", replace(weightsEntry, `"use_pickle": false`, `"use_pickle": true`)},
		{"has no data", func(e entries) { e["data/weights/weight_0"] = "" }},
		{"reaches past the 4 bytes", func(e entries) { e["data/weights/weight_0"] = "1234" }},
		{"reaches past", replace(weightsEntry, `"storage_offset": {"as_int": 0}`, `"storage_offset": {"as_int": 1}`)},
		{"reaches past", replace(weightsEntry, `"strides": [{"as_int": 27}`, `"strides": [{"as_int": 4611686018427387904}`)},
		{"are invalid", replace(weightsEntry, `"strides": [{"as_int": 27}`, `"strides": [{"as_int": -27}`)},
		{"larger than the limit", replace(weightsEntry, `"sizes": [{"as_int": 8}`, `"sizes": [{"as_int": 1099511627776}`)},
		{"has no entry data/weights/weight_0", func(e entries) { delete(e, "data/weights/weight_0") }},
		{"complex32", replace(weightsEntry, `"dtype": 7`, `"dtype": 9`)},
		{"sparse_coo layout", replace(weightsEntry, `"layout": 7`, `"layout": 1`)},
		{"is damaged", func(e entries) { e[modelEntry] = e[modelEntry][:5000] }},
		{"used before it is computed", replace(modelEntry, `"arg": {"as_tensor": {"name": "image"}}`, `"arg": {"as_tensor": {"name": "conv2d"}}`)},
		{"nests too deeply", replace(modelEntry, `"nodes": [`, `"nodes": [`+nested)},
		{"more than 64 axes", replace(modelEntry, `"sizes": [`, `"sizes": [`+strings.Repeat(`{"as_int": 1},`, 64))},
		{"more than 1000000 nodes", replace(modelEntry, `"nodes": [`, `"nodes": [`+strings.Repeat(`{},`, maxNodes))},
		{"cannot be read", replace(modelEntry, `"expr_str": "`, `"expr_str": "`+strings.Repeat("(", 1<<20))},
	} {
		e := demo(t)
		c.change(e)
		if _, err := openBytes(t, e.zip(t, "m/", zip.Store), program.Naming{}); err == nil || !strings.Contains(err.Error(), c.message) {
			t.Errorf("got %v, want %q", err, c.message)
		}
	}
}

func TestUnpackedSizeIsLimited(t *testing.T) {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	if _, err := w.CreateRaw(&zip.FileHeader{Name: "archive_format", Method: zip.Deflate, UncompressedSize64: maxUnpacked + 1}); err != nil {
		t.Fatal(err)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := openBytes(t, out.Bytes(), program.Naming{}); err == nil || !strings.Contains(err.Error(), "limit of 16 GiB") {
		t.Errorf("got %v", err)
	}
}

// TestGuards gives the demo's batch, B here, one guard at a time. It was recorded at 2.
func TestGuards(t *testing.T) {
	for guard, want := range map[string]string{
		"B % 2 == 0":               "image_0 % 2 == 0",
		"2 <= B <= 16":             "image_0 <= 16",
		"3*B < 100 and B != 1":     "image_0 <= 33",
		"(1 + (-1 + B) // 1) != 1": "",
		"B*B > B":                  "",
		"max(1, 4*B) == 4*B":       "",
		"math.trunc(0.5*torch.sym_float(B)) < 1e+20":   "",
		"math.trunc(0.7*torch.sym_float(B)) < 7":       "image_0 <= 9",
		"not (B == 7 or B == 9)":                       "not (image_0 == 7 or image_0 == 9)",
		"(1 if B > 5 else 2) == 2":                     "image_0 <= 5",
		"L['image'].stride()[0] == 3072":               "",
		"L['flat_args'][0].size()[0] != 5":             "image_0 != 5",
		"L['kwargs']['image'].size()[0] != 5":          "image_0 != 5",
		"L['other'].size()[0] == 5":                    "L['other'].size()[0] == 5",
		"L['image'].size()[0] == L['image'].size()[1]": "L['image'].size()[0] == L['image'].size()[1]",
	} {
		e := demo(t)
		e[modelEntry] = strings.Replace(e[modelEntry], `"guards_code": []`, `"guards_code": ["`+strings.ReplaceAll(guard, "B", "L['image'].size()[0]")+`"]`, 1)
		p, err := openBytes(t, e.zip(t, "", zip.Store), program.Naming{})
		if err != nil {
			t.Errorf("%s: %v", guard, err)
		} else if got := fmt.Sprint(p.Guards.Conditions()); got != "["+want+"]" {
			t.Errorf("%s: got %q, want %q", guard, got, want)
		}
	}
}

func TestWrappersAreTakenApart(t *testing.T) {
	for name, want := range map[string]string{
		"custom_write": "mul mul clone clone slice inc(k,x,ys) add",
		"autocast":     "matmul* broadcast_tensors* mse_loss* _assert_tensor_metadata to matmul cat* add_* add",
	} {
		model, err := os.ReadFile("testdata/" + name + ".json")
		if err != nil {
			t.Fatal(err)
		}
		e := demo(t)
		e[modelEntry] = string(model)
		p, err := openBytes(t, e.zip(t, "", zip.Store), program.Naming{})
		if err != nil {
			t.Fatal(err)
		}
		var ops []string
		for _, n := range p.Graph.Nodes {
			namespace, op, _ := strings.Cut(strings.Split(n.Call.GetOp(), ".")[0], "::")
			if namespace != "aten" {
				var names []string
				for _, a := range n.Call.GetArguments() {
					names = append(names, a.GetName())
				}
				op += "(" + strings.Join(names, ",") + ")"
			}
			if n.Autocast {
				op += "*"
			}
			ops = append(ops, op)
		}
		if got := strings.Join(ops, " "); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestNames(t *testing.T) {
	for target, want := range map[string]string{
		"torch.ops.aten.add.Tensor": "aten::add.Tensor", "_operator.add": "operator::add", "math.trunc": "math::trunc",
		"torch._sym_sqrt": "torch::_sym_sqrt", "torch.ops.higher_order.cond": "higher_order::cond",
	} {
		if got := operatorName(target); got != want {
			t.Errorf("%s: got %s, want %s", target, got, want)
		}
	}
	for stack, want := range map[string]string{
		"": "", "L__self__,,M": "", "L__self__,,M;L__self__l,l.0,torch.nn.Linear": "l.0",
		"k.slice(None, 2, None),l.slice(None, 2, None).0,C": "l.slice(None, 2, None).0",
	} {
		if got := innermostModule(stack); got != want {
			t.Errorf("%q: got %q, want %q", stack, got, want)
		}
	}
}
