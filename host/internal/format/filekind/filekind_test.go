package filekind

import (
	"archive/zip"
	"bytes"
	"strings"
	"testing"
)

func zipped(t *testing.T, names ...string) string {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, name := range names {
		if _, err := w.Create(name); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestMismatch(t *testing.T) {
	program := zipped(t, "m/archive_format", "m/data/sample_inputs/data.pkl")
	for _, c := range []struct {
		content string
		want    Kind
		message string
	}{
		{"", PT2, "is empty"},
		{program, PT2, ""},
		{program, ONNX, "opdock export"},
		{program[:len(program)/2], PT2, "cut short"},
		{"\x08\x08\x12\x07pytorch", PT2, "opdock infer"},
		{"\x08\x08\x12\x07pytorch", ONNX, ""},
		{zipped(t, "m/data.pkl"), PT2, "torch.save checkpoint"},
		{"\x80\x02\x8a\x0a", ONNX, "torch.save checkpoint"},
		{zipped(t, "m/constants.pkl", "m/data.pkl"), PT2, "TorchScript"},
		{"\x08\x01\x00\x00\x00\x00\x00\x00{\"a\"", PT2, "safetensors"},
		{"\ufeffversion https://git-lfs.github.com/spec/v1\r\n", PT2, "git lfs pull"},
		{"\n<!DOCTYPE html>", ONNX, "web page"},
		{zipped(t, "model.pt2"), PT2, "unpack it"},
		{"hello", PT2, ""},
	} {
		d := Mismatch("f", strings.NewReader(c.content), int64(len(c.content)), c.want)
		if (d == nil) != (c.message == "") || d != nil && !strings.Contains(d.Error(), c.message) {
			t.Errorf("%.20q: got %v, want %q", c.content, d, c.message)
		}
	}
}
