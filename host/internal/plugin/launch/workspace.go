package launch

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/opdock/opdock/host/internal/plugin/janitor"
)

// maxTempDir leaves room for the workspace, go-plugin's folder and its socket in the 104 bytes of a socket's address.
const maxTempDir = 45

// Workspace is a private folder for plugins' sockets and copies. It does not outlive the host.
// A cleaner of temporary files may remove the folder or anything in it, so each is made again when it is needed.
type Workspace struct {
	mutex sync.Mutex
	// folder is held open, and locked.
	folder *os.File
	remove func()
}

// NewWorkspace makes the folder.
func NewWorkspace() (*Workspace, error) {
	w := &Workspace{}
	if err := w.create(); err != nil {
		return nil, err
	}
	return w, nil
}

func tempDir() string {
	if dir := os.TempDir(); len(dir) <= maxTempDir && filepath.IsAbs(dir) {
		return dir
	}
	return "/tmp"
}

func (w *Workspace) create() error {
	dir, err := os.MkdirTemp(tempDir(), "opdock")
	if err != nil {
		return fmt.Errorf("cannot make a folder for the plugins' sockets (check TMPDIR): %w", err)
	}
	folder, err := os.Open(dir)
	if err != nil {
		return errors.Join(err, os.Remove(dir))
	}
	_ = syscall.Flock(int(folder.Fd()), syscall.LOCK_SH) // systemd-tmpfiles spares a locked folder
	if w.remove != nil {
		w.remove()
	}
	w.folder, w.remove = folder, janitor.Watch(folder, dir)
	return nil
}

// dir returns the folder. One that was removed is made again under a new name, since anyone could take the old one.
func (w *Workspace) dir() (string, error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if !janitor.InPlace(w.folder) {
		_ = os.MkdirAll(tempDir(), 0o700) // create reports a failure
		if err := w.create(); err != nil {
			return "", err
		}
	}
	return w.folder.Name(), nil
}

// Close removes the folder.
func (w *Workspace) Close() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.remove()
}

// Copy is a program that nothing else can change.
type Copy struct {
	SHA256 string

	workspace *Workspace
	mutex     sync.Mutex
	// file is held open, which keeps its content even if its name is removed.
	file *os.File
}

// Copy copies the program at path into the workspace, under the same name.
func (w *Workspace) Copy(path string) (*Copy, error) {
	original, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer original.Close()
	c := &Copy{workspace: w}
	if c.file, err = w.store(original); err != nil {
		return nil, err
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, c.file); err != nil {
		c.Remove()
		return nil, err
	}
	c.SHA256 = hex.EncodeToString(sum.Sum(nil))
	return c, nil
}

// Path returns where the copy can be run from.
func (c *Copy) Path() (string, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !janitor.InPlace(c.file) {
		restored, err := c.workspace.store(c.file)
		if err != nil {
			return "", err
		}
		_ = c.file.Close() // it was only read
		c.file = restored
	}
	return c.file.Name(), nil
}

// Remove deletes the copy. It does nothing if c is nil.
func (c *Copy) Remove() {
	if c == nil {
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	_ = os.RemoveAll(filepath.Dir(c.file.Name()))
	_ = c.file.Close()
}

// store copies a program into a folder of its own, and opens the copy for reading.
func (w *Workspace) store(program *os.File) (stored *os.File, err error) {
	dir, err := w.dir()
	if err != nil {
		return nil, err
	}
	if dir, err = os.MkdirTemp(dir, "copy"); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, filepath.Base(program.Name()))
	if err = writeProgram(path, program); err == nil {
		stored, err = os.Open(path)
	}
	if err != nil {
		_ = os.RemoveAll(dir)
	}
	return stored, err
}

func writeProgram(path string, program *os.File) error {
	if _, err := program.Seek(0, io.SeekStart); err != nil {
		return err
	}
	// A child forked now would hold the file open for writing, and running the file would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, program)
	return errors.Join(err, out.Close())
}
