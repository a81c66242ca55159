// Package filekind tells what a file really is, so that a command given the wrong one can say so.
package filekind

import (
	"archive/zip"
	"bytes"
	"io"
	"path"

	"github.com/opdock/opdock/host/internal/ir/diag"
)

// Kind is a file format.
type Kind int

// The kinds that users give to opdock, on purpose or not.
const (
	Unknown Kind = iota
	Empty
	ONNX
	PT2 // of any PyTorch version
	Checkpoint
	TorchScript
	Safetensors
	LFSPointer
	WebPage
	OtherZip
	CutZip
)

// Of guesses the kind from the first bytes and, for a zip archive, from the names in it.
func Of(r io.ReaderAt, size int64) Kind {
	head := make([]byte, 64)
	n, _ := r.ReadAt(head, 0) // a short file is judged by what it has
	head = head[:n]
	text := bytes.ToLower(bytes.TrimLeft(head, "\ufeff \t\r\n"))
	switch {
	case size == 0:
		return Empty
	case bytes.HasPrefix(head, []byte("PK")):
		return ofZip(r, size)
	case bytes.HasPrefix(text, []byte("version https://git-lfs")):
		return LFSPointer
	case bytes.HasPrefix(text, []byte("<!doctype html")), bytes.HasPrefix(text, []byte("<html")):
		return WebPage
	case n > 2 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5: // a pickle and its protocol
		return Checkpoint
	case n > 8 && bytes.HasPrefix(head[4:], []byte("\x00\x00\x00\x00{")): // a header's length, then JSON
		return Safetensors
	case n > 2 && head[0] == 0x08 && head[1] > 0 && head[1] < 0x40: // ir_version
		return ONNX
	}
	return Unknown
}

// IsTraced reports whether a file starts as the ONNX file of a traced graph does: ir_version, then this producer_name.
func IsTraced(r io.ReaderAt) bool {
	const producer = "\x12\x0dopdock.traced"
	head := make([]byte, 2+len(producer))
	_, err := r.ReadAt(head, 0)
	return err == nil && head[0] == 0x08 && string(head[2:]) == producer
}

func ofZip(r io.ReaderAt, size int64) Kind {
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return CutZip
	}
	kind := OtherZip
	for _, entry := range archive.File {
		switch path.Base(entry.Name) {
		case "archive_format", "serialized_exported_program.json":
			return PT2
		case "constants.pkl":
			kind = TorchScript
		case "data.pkl":
			if kind == OtherZip {
				kind = Checkpoint
			}
		}
	}
	return kind
}

// Mismatch explains why the file of this name is not the wanted kind, PT2 or ONNX. It returns nil if the
// file is of that kind or of an unknown one. Since it guesses, call it once reading the file has failed.
func Mismatch(name string, r io.ReaderAt, size int64, want Kind) *diag.Diagnostic {
	wanted := "an ONNX model"
	capture := "load it in PyTorch, capture the module with torch.export.export, and save that with torch.export.save"
	if want == PT2 {
		wanted = "an exported program (.pt2)"
	} else {
		capture += "; opdock export turns that into ONNX"
	}
	is := func(what string) *diag.Diagnostic { return diag.Errorf("%s is %s, not %s", name, what, wanted) }
	switch got := Of(r, size); got {
	case want, Unknown:
		return nil
	case Empty:
		return diag.Errorf("%s is empty", name).Tryf("save or download it again")
	case ONNX:
		return is("an ONNX model").Tryf("opdock infer, which reads ONNX models")
	case PT2:
		return is("an exported PyTorch program (.pt2)").Tryf("opdock export, which turns it into ONNX")
	case Checkpoint:
		return is("a torch.save checkpoint").Detailf("it holds pickled objects, and opdock never unpickles").Tryf("%s", capture)
	case TorchScript:
		return is("a TorchScript archive").Tryf("load it in PyTorch, and pass the module to opdock.export")
	case Safetensors:
		return is("a safetensors file").Detailf("it holds weights and no graph").Tryf("%s", capture)
	case LFSPointer:
		return is("a Git LFS pointer").Tryf("git lfs pull, to fetch the file that it stands for")
	case WebPage:
		return is("a web page").Tryf("download the file itself, not the page about it")
	case CutZip:
		return diag.Errorf("%s is cut short or damaged", name).
			Detailf("it starts as a zip archive, but its table of contents cannot be read").Tryf("save or download it again")
	default:
		return is("a zip archive of other files").Tryf("unpack it, if the model is inside")
	}
}
