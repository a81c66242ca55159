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

// RenameData follows Commit. It gives the data file the target's DataName, and replaces the model with one that
// uses that name. After a failure the committed model stays, with its data under the name that WriteData gave it.
func (o *Output) RenameData(ctx context.Context, write func(io.WriterAt) error) error {
	name := o.DataName()
	dir, locked := lockFolder(ctx, o.Dir())
	defer dir.Close()
	if !locked {
		return errors.New("the folder cannot be locked")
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
	if err := o.writeModel(write); err != nil {
		return err
	}
	if err := os.Rename(o.model.Name(), o.path); err != nil {
		return err
	}
	if from != to {
		o.sweep(dir, []string{o.dataName})
	}
	return nil
}

// vacate makes room for a file of this name. It removes only the data of the model that Commit replaced,
// and only if no other model uses it.
func (o *Output) vacate(name string) error {
	path := filepath.Join(o.Dir(), name)
	info, err := os.Lstat(path)
	if err != nil {
		return os.MkdirAll(filepath.Dir(path), 0o777)
	}
	switch user, err := o.userOf(name); {
	case err != nil:
		return err
	case user != "":
		return fmt.Errorf("%s is in use by %s", name, user)
	case o.oldData == nil || !os.SameFile(info, o.oldData):
		return fmt.Errorf("%s is another file", name)
	}
	return os.Remove(path)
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
