// Package publish is the one way in which a job replaces a file. It refuses a target that the user cannot have
// meant to lose, and it puts a model and its data file in place so that no failure, signal or concurrent writer
// leaves a model beside the wrong weights.
//
// Two files cannot be renamed at once. So a data file is named after its content and goes in first, where it
// cannot replace different data. Renaming the model then switches to both.
//
//	out, err := publish.Begin(target) // before the work, so that a refusal comes early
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
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/opdock/opdock/host/internal/ir/diag"
)

const (
	// maxLinks is the longest chain of symbolic links that is followed, as on Linux.
	maxLinks = 40
	// maxStem leaves room for a digest and a suffix in the 255 bytes that a file's name may have.
	maxStem = 255 - len(".") - 2*digestSize - len(dataSuffix)
)

// Output is a model that is being written. Until Commit succeeds, what is at its path stays as it was.
type Output struct {
	target Target
	// path is the target's, with links followed.
	path string
	// reads lists the files of the target's source.
	reads   []string
	inPlace bool
	// oldData is the file that has the target's DataName, if it is the data of the model being replaced.
	oldData os.FileInfo

	model, data, state *renameio.PendingFile
	dataName           string
}

// Begin checks that a target may be written. If it is a link, the file that it points to is the one replaced.
// The new file keeps the old one's permissions.
func Begin(target Target) (*Output, error) {
	o := &Output{target: target}
	if target.Source != nil {
		o.reads = target.Source.Files()
		o.inPlace = o.isInput(target.Path)
	}
	var err error
	if o.path, err = resolve(target.Path); err == nil {
		err = o.checkModel()
	}
	// A model that stands in for its input keeps the input's data files, if it gets no new one.
	keepsData := target.InPlace && !o.inPlace && len(o.reads) > 1
	if err == nil && (target.HasData || keepsData) {
		err = o.checkDataFolder()
	}
	if err == nil && target.DataName != "" {
		err = o.checkDataName()
	}
	if err == nil {
		err = unix.Access(o.Dir(), unix.W_OK)
	}
	if err != nil {
		return nil, o.explain(err)
	}
	o.removeLeftovers()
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
		if errors.Is(err, syscall.ENAMETOOLONG) {
			return "", err
		} else if err != nil {
			return path, nil //nolint:nilerr // not a link; any other fault shows when the file is created
		}
		if path = target; !filepath.IsAbs(target) {
			path = resolved + string(filepath.Separator) + target
		}
	}
	return "", syscall.ELOOP
}

// Path is the model's path as the user gave it.
func (o *Output) Path() string { return o.target.Path }

// DataName is the name that the user asked for the data file, or "". RenameData gives the file that name.
func (o *Output) DataName() string {
	if o.target.DataName == "" {
		return ""
	}
	return filepath.Clean(o.target.DataName)
}

// Dir is the folder that the model goes in. Its external data is located from there.
func (o *Output) Dir() string { return filepath.Dir(o.path) }

// stem starts the names of the model's data file and temporary files.
func (o *Output) stem() string {
	name := filepath.Base(o.path)
	if len(name) > maxStem {
		return strings.ToValidUTF8(name[:maxStem], "")
	}
	return name
}

func (o *Output) pending() (*renameio.PendingFile, error) {
	permissions := renameio.WithPermissions(0o666)
	if old, err := os.Stat(o.path); err == nil {
		permissions = renameio.WithStaticPermissions(old.Mode().Perm())
	}
	f, err := renameio.NewPendingFile(filepath.Join(o.Dir(), o.stem()), renameio.WithTempDir(o.Dir()), permissions)
	// removeLeftovers deletes a temporary file that is not locked and not empty. So lock it, and only then give it a byte.
	if err == nil && tryLock(f.File) == nil {
		_ = f.Truncate(1)
	}
	return f, err
}

// WriteData writes the model's one data file, and returns the name that it will have in Dir.
// The name is the same whenever write makes the same calls, in any order. They may be concurrent.
func (o *Output) WriteData(write func(io.WriterAt) error) (name string, err error) {
	if err := o.checkDataFolder(); err != nil {
		return "", err
	}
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
	o.dataName = o.stem() + "." + w.digest() + dataSuffix
	return o.dataName, nil
}

// writeModel stores the model in a temporary file.
func (o *Output) writeModel(write func(io.WriterAt) error) (err error) {
	if o.model, err = o.pending(); err != nil {
		return err
	}
	if err := write(eager{o.model.File}); err != nil {
		return err
	}
	return o.model.Sync()
}

// Commit writes the model and puts it and its data in place. It then removes the data files that WriteData made
// and the replaced model used, unless a model in the folder still uses them.
func (o *Output) Commit(ctx context.Context, write func(io.WriterAt) error) error {
	// The slow part of the replacement comes before the lock, and while it can still be cancelled.
	if err := o.writeModel(write); err != nil {
		return o.explain(err)
	}
	if o.target.Source != nil {
		if err := o.target.Source.Verify(ctx); err != nil {
			return err
		}
	}
	dir, locked := lockFolder(ctx, o.Dir())
	defer dir.Close() // nil if the folder cannot be listed, which Close allows
	if err := ctx.Err(); err != nil {
		return err
	}
	var replaced []string
	if locked {
		replaced = o.replacedData()
	}
	if o.data != nil {
		if err := os.Rename(o.data.Name(), filepath.Join(o.Dir(), o.dataName)); err != nil {
			return o.explain(err)
		}
		_ = dir.Sync() // orders the two renames on a power cut, where the file system can
	}
	if o.state != nil {
		if err := os.Rename(o.state.Name(), o.statePath()); err != nil {
			return o.explain(err)
		}
	}
	// Freeing the old file's blocks takes longer than the rename. Holding it open moves that work to the background.
	if old, err := os.OpenFile(o.path, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
		defer func() { go old.Close() }()
	}
	if err := os.Rename(o.model.Name(), o.path); err != nil {
		return o.explain(err)
	}
	o.sweep(dir, replaced)
	return nil
}

// Close removes whatever was not committed.
func (o *Output) Close() {
	for _, f := range []*renameio.PendingFile{o.model, o.data, o.state} {
		if f != nil {
			_ = f.Cleanup()
		}
	}
}

// explain words a failure of the file system in terms of the user's path, not that of a temporary file.
func (o *Output) explain(err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if pathErr, isPath := errors.AsType[*fs.PathError](err); !ok || isPath && pathErr.Op == "read" {
		return err
	}
	d := diag.Errorf("cannot write %s: %v", o.target.Path, errno)
	switch {
	case errno == syscall.ENOSPC || errno == syscall.EDQUOT:
		d.Tryf("free some space, or write to another disk")
	case errors.Is(errno, fs.ErrPermission) || errno == syscall.EROFS:
		d.Tryf("name an output in a folder that you can write to")
	}
	return d
}
