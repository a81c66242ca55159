package launch

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/opdock/opdock/host/internal/plugin/janitor"
)

// maxTempDir leaves room for the workspace, go-plugin's folder and its socket in the 104 bytes of a socket's address.
const maxTempDir = 45

// Workspace is a private folder for plugins' sockets and copies. It does not outlive the host.
type Workspace struct {
	dir    string
	remove func()
}

// NewWorkspace makes the folder.
func NewWorkspace() (*Workspace, error) {
	parent := os.TempDir()
	if len(parent) > maxTempDir || !filepath.IsAbs(parent) {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "opdock")
	if err != nil {
		return nil, fmt.Errorf("cannot make a folder for the plugins' sockets (check TMPDIR): %w", err)
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	_ = syscall.Flock(int(lock.Fd()), syscall.LOCK_SH) // systemd-tmpfiles spares a locked folder
	return &Workspace{dir: dir, remove: janitor.Watch(lock, dir)}, nil
}

// Close removes the folder.
func (w *Workspace) Close() { w.remove() }

// Copy is a program that nothing else can change.
type Copy struct {
	Path   string
	SHA256 string
}

// Copy copies the program at path into the workspace, under the same name.
func (w *Workspace) Copy(path string) (Copy, error) {
	dir, err := os.MkdirTemp(w.dir, "copy")
	if err != nil {
		return Copy{}, err
	}
	c := Copy{Path: filepath.Join(dir, filepath.Base(path))}
	if err = copyProgram(c.Path, path); err == nil {
		c.SHA256, err = hash(c.Path)
	}
	if err != nil {
		c.Remove()
		return Copy{}, err
	}
	return c, nil
}

// Remove deletes the copy, if there is one.
func (c Copy) Remove() {
	if c.Path != "" {
		_ = os.RemoveAll(filepath.Dir(c.Path))
	}
}

func copyProgram(to, from string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	// A child forked now would hold the file open for writing, and running the file would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

func hash(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return hex.EncodeToString(sum.Sum(nil)), err
}
