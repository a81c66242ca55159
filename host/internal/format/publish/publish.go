// Package publish puts a model and its data file in place so that no failure, signal or rival writer leaves
// a model beside the wrong weights.
//
// Two files cannot be renamed at once. So a data file is named after its content and goes in first, where it
// cannot replace different data, and the one rename of the model switches over.
//
//	out, err := publish.Begin(path)
//	defer out.Close()
//	name, err := out.WriteData(...) // if the model has external data
//	err = out.Commit(ctx, ...)
package publish

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/opdock/opdock/host/internal/ir/diag"
)

// maxLinks is the longest chain of symbolic links that is followed, as on Linux.
const maxLinks = 40

// Output is a model that is being written. Until Commit succeeds, what is at its path stays as it was.
type Output struct {
	asked, path string
	model, data *renameio.PendingFile
	dataName    string
}

// Begin starts to replace the file at path, or the file that a link there points to.
// The new file keeps the old one's permissions.
func Begin(path string) (*Output, error) {
	o := &Output{asked: path}
	var err error
	if o.path, err = resolve(path); err != nil {
		return nil, o.explain(err)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		what := "not a regular file"
		if info.IsDir() {
			what = "a folder"
		}
		return nil, diag.Errorf("cannot write %s: it is %s", path, what).Tryf("name a file, such as model.onnx")
	}
	o.removeLeftovers()
	if o.model, err = o.pending(); err != nil {
		return nil, o.explain(err)
	}
	return o, nil
}

// resolve follows links, also one to a file that does not exist yet.
func resolve(path string) (string, error) {
	for range maxLinks {
		// Split, unlike Dir, leaves "link/.." for the file system to resolve.
		dir, name := filepath.Split(path)
		resolved, err := filepath.EvalSymlinks(dir + ".")
		if errors.Is(err, fs.ErrNotExist) {
			return "", diag.Errorf("cannot write %s: the folder %s does not exist", path, filepath.Clean(dir)).
				Tryf("create the folder, or name another output")
		} else if err != nil {
			return "", err
		}
		path = filepath.Join(resolved, name)
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil //nolint:nilerr // not a link; any other fault shows when the file is created
		}
		if path = target; !filepath.IsAbs(target) {
			path = resolved + string(filepath.Separator) + target
		}
	}
	return "", syscall.ELOOP
}

// SameFile reports whether two paths lead to one file, so that writing one would replace the other.
func SameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

// Dir is the folder that the model goes in. Its external data is located from there.
func (o *Output) Dir() string { return filepath.Dir(o.path) }

func (o *Output) pending() (*renameio.PendingFile, error) {
	f, err := renameio.NewPendingFile(o.path,
		renameio.WithTempDir(o.Dir()), renameio.WithPermissions(0o666), renameio.WithExistingPermissions())
	// The lock tells the file from the leftovers of a killed process, and its first byte says that it has been locked.
	if err == nil && tryLock(f.File) == nil {
		_ = f.Truncate(1)
	}
	return f, err
}

// WriteData writes the model's one data file, and returns the name that it will have in Dir.
// The name is the same whenever write makes the same calls, in any order. They may be concurrent.
func (o *Output) WriteData(write func(io.WriterAt) error) (name string, err error) {
	if o.data, err = o.pending(); err != nil {
		return "", o.explain(err)
	}
	w := &digester{w: eager{o.data.File}}
	if err := write(w); err != nil {
		return "", o.explain(err)
	}
	if err := o.data.Sync(); err != nil {
		return "", o.explain(err)
	}
	o.dataName = filepath.Base(o.path) + "." + w.digest() + dataSuffix
	return o.dataName, nil
}

// Draft stores a likely start of the model ahead of Commit, which then need write only what differs from it.
func (o *Output) Draft(write func(io.WriterAt) error) error {
	err := write(eager{o.model.File})
	if err == nil {
		err = o.model.Sync()
	}
	return o.explain(err)
}

// Cut removes what a draft has past the model's size.
func (o *Output) Cut(size int64) error { return o.model.Truncate(size) }

// Commit writes the model and puts it and its data in place. It then removes a data file that
// WriteData made for the replaced model, unless a model in the folder still names it.
func (o *Output) Commit(ctx context.Context, write func(io.WriterAt) error) error {
	// The slow part of the replacement comes before the lock, and while it can still be cancelled.
	if err := o.Draft(write); err != nil {
		return err
	}
	dir, locked := lockFolder(ctx, o.Dir())
	defer dir.Close() // nil if the folder cannot be listed, which Close allows
	if err := ctx.Err(); err != nil {
		return err
	}
	var names, replaced []string
	if locked {
		names, _ = dir.Readdirnames(0) // tidying up is optional
		replaced = o.dataInUse(names)
	}
	if o.data != nil {
		if err := os.Rename(o.data.Name(), filepath.Join(o.Dir(), o.dataName)); err != nil {
			return o.explain(err)
		}
		_ = dir.Sync() // orders the two renames on a power cut, where the file system can
	}
	// Freeing the old file's blocks takes longer than the rename. While it is open, that can wait.
	if old, err := os.OpenFile(o.path, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
		defer func() { go old.Close() }()
	}
	if err := os.Rename(o.model.Name(), o.path); err != nil {
		return o.explain(err)
	}
	o.sweep(dir, names, replaced)
	return nil
}

// Close removes whatever was not committed.
func (o *Output) Close() {
	_ = o.model.Cleanup()
	if o.data != nil {
		_ = o.data.Cleanup()
	}
}

// explain words a failure of the file system in terms of the user's path, not that of a temporary file.
func (o *Output) explain(err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if pathErr, isPath := errors.AsType[*fs.PathError](err); !ok || isPath && pathErr.Op == "read" {
		return err
	}
	d := diag.Errorf("cannot write %s: %v", o.asked, errno)
	switch {
	case errno == syscall.ENOSPC || errno == syscall.EDQUOT:
		d.Tryf("free some space, or write to another disk")
	case errors.Is(errno, fs.ErrPermission) || errno == syscall.EROFS:
		d.Tryf("name an output in a folder that you can write to")
	}
	return d
}
