package publish

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/format/filekind"
	"github.com/opdock/opdock/host/internal/ir/diag"
)

// Source is the open input of a job.
type Source interface {
	// Files returns the path of the input, followed by those of its data files.
	Files() []string
	// Verify fails if what has been read turns out to be damaged. Commit calls it before it replaces anything.
	Verify(context.Context) error
	Close() error
}

// Target says what a job is going to write.
type Target struct {
	Path string
	// Source is what the job reads. It may be nil.
	Source Source
	// InPlace allows Path to be the input itself, for a job whose output can stand in for its input.
	InPlace bool
	// HasData says that the model is already known to need a data file.
	HasData bool
	// DataName is the user's name for the data file, relative to the model's folder. It may be empty.
	DataName string
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

func (o *Output) isInput(path string) bool { return len(o.reads) > 0 && sameFile(path, o.reads[0]) }

func (o *Output) holdsInputWeights(path string) bool {
	return len(o.reads) > 1 && slices.ContainsFunc(o.reads[1:], func(data string) bool { return sameFile(path, data) })
}

// checkModel refuses to replace a file that the user cannot have meant to lose.
func (o *Output) checkModel() error {
	var reason string
	switch path := o.target.Path; {
	case o.isInput(path) && !o.target.InPlace:
		reason = "it is the input"
	case o.holdsInputWeights(path):
		reason = "it holds the input's weights"
	default:
		reason = o.protection(path)
	}
	if reason == "" {
		return nil
	}
	return diag.Errorf("cannot write %s: %s", o.target.Path, reason).Tryf("name another output, such as model.onnx")
}

// protection says why the file at path must not be replaced. It is empty if it may be, or if there is none.
func (o *Output) protection(path string) string {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return ""
	case info.IsDir():
		return "it is a folder"
	case !info.Mode().IsRegular():
		return "it is not a regular file"
	case info.Mode().Perm()&0o222 == 0: // a rename ignores the file's own permissions
		return "it is read-only"
	case o.isInput(path):
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return "it cannot be read, so what it holds is unknown"
	}
	defer file.Close()
	if filekind.IsTraced(file) {
		return "it is a traced PyTorch program"
	}
	switch filekind.Of(file, info.Size()) {
	case filekind.PT2, filekind.TorchScript:
		return "it is a PyTorch program"
	case filekind.Checkpoint, filekind.Safetensors:
		return "it is a checkpoint"
	default:
		return cmp.Or(holdsWeights(path), holdsWeights(o.path))
	}
}

// holdsWeights names the model beside a file that uses it as data, as a reason to keep the file.
func holdsWeights(path string) string {
	if filepath.Ext(path) == ".onnx" { // so that replacing a model does not read every other one
		return ""
	}
	if user, _ := (&Output{path: path}).userOf(filepath.Base(path)); user != "" {
		return "it holds the weights of " + user
	}
	return ""
}

// checkDataFolder refuses a data file for an output that is a link into another folder. Some readers look for
// data beside the link and others beside its target, and onnx does not follow a link to a data file.
func (o *Output) checkDataFolder() error {
	if folder, _ := filepath.Split(o.target.Path); !sameFile(folder+".", o.Dir()) {
		return diag.Errorf("cannot write %s with external data: it is a link into another folder", o.target.Path).
			Detailf("opened through the link, the model would not find its data file").
			Tryf("write to %s itself, or remove the link", o.path)
	}
	return nil
}

// checkDataName accepts a name that is free, or whose file is some model's data. RenameData replaces that file
// only if no model but the replaced one uses it.
func (o *Output) checkDataName() error {
	name := o.target.DataName
	path := filepath.Join(o.Dir(), name)
	if !filepath.IsLocal(name) || strings.HasSuffix(name, "/") || path == o.path || sameFile(path, o.path) || o.isInput(path) {
		return diag.Errorf("cannot save the weights as %q", name).
			Tryf("name a file of its own, by a path relative to the output's folder and inside it")
	}
	info, err := os.Lstat(path)
	if err != nil {
		return nil //nolint:nilerr // the name is free; any other fault shows when the file is made
	}
	refusal := func(reason string) error {
		return diag.Errorf("cannot save the weights as %s: %s", name, reason).Tryf("another name, or remove that file first")
	}
	if used, _ := locations(o.path); used[filepath.Clean(name)] && info.Mode().IsRegular() {
		if info.Mode().Perm()&0o222 == 0 {
			return refusal("it is read-only")
		}
		o.oldData = info
		return nil
	}
	if user, err := o.userOf(name); user == "" || err != nil {
		return refusal("a file of that name exists, and is not the data of a model beside it")
	}
	return nil
}
