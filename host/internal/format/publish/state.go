package publish

import (
	"io"
	"os"
	"path/filepath"

	"github.com/opdock/opdock/host/internal/ir/diag"
)

// stateSuffix follows the model's name in that of the file with its initial state.
const stateSuffix = ".state.npz"

func (o *Output) statePath() string { return filepath.Join(o.Dir(), o.stem()+stateSuffix) }

// WriteState writes the file with the model's initial state, which Commit puts in place just before the model.
// It returns the file's path. A file that is already there is replaced only if isState says that a job wrote it.
func (o *Output) WriteState(isState func(path string) bool, write func(io.Writer) error) (path string, err error) {
	path = o.statePath()
	if info, err := os.Lstat(path); err == nil {
		reason := o.protection(path)
		if reason == "" && (!info.Mode().IsRegular() || !isState(path)) {
			reason = "a file of that name exists, and opdock did not write it"
		}
		if reason != "" {
			return "", diag.Errorf("cannot write the initial state to %s: %s", path, reason).Tryf("name another output, or remove that file first")
		}
	}
	if o.state, err = o.pending(); err == nil {
		err = write(o.state)
	}
	if err == nil {
		err = o.state.Sync()
	}
	return path, o.explain(err)
}
