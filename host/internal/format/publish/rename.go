package publish

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// RenameData follows Commit. It gives the data file a name of the user's choice, inside Dir, and replaces the
// model with one that uses it. By now the committed model does not need what had that name, so it is replaced,
// unless it differs and another model in the folder names it. After a failure the committed model stays, whole.
func (o *Output) RenameData(ctx context.Context, name string, write func(io.WriterAt) error) error {
	dir, locked := lockFolder(ctx, o.Dir())
	defer dir.Close()
	if !locked {
		return errors.New("the folder cannot be locked")
	}
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	from, to := filepath.Join(o.Dir(), o.dataName), filepath.Join(o.Dir(), name)
	if !sameContent(from, to) {
		if err := o.vacate(name); err != nil {
			return err
		}
		if err := os.Link(from, to); err != nil {
			return err
		}
		_ = dir.Sync() // as in Commit
	}
	_ = o.model.Cleanup() // it has been renamed, so this only closes it
	if o.model, err = o.pending(); err != nil {
		return err
	}
	if err := write(o.model.File); err != nil {
		return err
	}
	if err := o.model.CloseAtomicallyReplace(); err != nil {
		return err
	}
	if from != to {
		o.sweep(dir, names, []string{o.dataName})
	}
	return nil
}

// vacate makes room for a file of this name, unless a model needs what is there.
func (o *Output) vacate(name string) error {
	path := filepath.Join(o.Dir(), name)
	if info, err := os.Lstat(path); err != nil || info.IsDir() {
		return os.MkdirAll(filepath.Dir(path), 0o777)
	}
	// A model in any folder on the way to the file can name it.
	for folder := filepath.Dir(path); ; folder = filepath.Dir(folder) {
		entries, err := os.ReadDir(folder)
		if err != nil {
			return err
		}
		relative, _ := filepath.Rel(folder, path) // cannot fail: it is inside
		for _, other := range entries {
			if found, _ := mentions(filepath.Join(folder, other.Name()), relative); found {
				return fmt.Errorf("%s is in use by %s", name, other.Name())
			}
		}
		if folder == o.Dir() {
			return os.Remove(path)
		}
	}
}

func sameContent(a, b string) bool {
	if info, err := os.Lstat(b); err != nil || !info.Mode().IsRegular() {
		return false
	}
	fileA, errA := os.Open(a)
	if errA != nil {
		return false
	}
	defer fileA.Close()
	fileB, errB := os.Open(b)
	if errB != nil {
		return false
	}
	defer fileB.Close()
	x, y := make([]byte, 1<<20), make([]byte, 1<<20)
	for offset := int64(0); errA == nil && errB == nil; offset += int64(len(x)) {
		var n, m int
		n, errA = fileA.ReadAt(x, offset)
		m, errB = fileB.ReadAt(y, offset)
		if !bytes.Equal(x[:n], y[:m]) {
			return false
		}
	}
	return errors.Is(errA, io.EOF) && errors.Is(errB, io.EOF)
}
