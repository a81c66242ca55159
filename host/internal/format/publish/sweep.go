package publish

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	dataSuffix = ".data"
	// modelTag is the first byte of an ONNX model, the tag of its IR version.
	modelTag = 0x08
	// lockPatience is how long to wait for the folder. Another writer holds it only to rename and sweep.
	lockPatience = 30 * time.Second
	// tempDigits is the fewest digits that make a name a temporary file's. Those have up to 19, at random.
	tempDigits = 15
)

func tryLock(f *os.File) error { return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }

// lockFolder keeps other writers, in any process, from sweeping away data that is about to be named.
// Closing the folder unlocks it. Without the lock it is still safe to publish, though not to sweep.
func lockFolder(ctx context.Context, path string) (dir *os.File, locked bool) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, false
	}
	_, err = backoff.Retry(ctx, func() (any, error) {
		err := tryLock(dir)
		if err != nil && !errors.Is(err, syscall.EWOULDBLOCK) {
			err = backoff.Permanent(err)
		}
		return nil, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Millisecond)), backoff.WithMaxElapsedTime(lockPatience))
	return dir, err == nil
}

// dataInUse picks the data files that WriteData made for this path and that the model now there names.
func (o *Output) dataInUse(names []string) []string {
	var used []string
	for _, name := range names {
		rest, ours := strings.CutPrefix(name, filepath.Base(o.path)+".")
		digest, isData := strings.CutSuffix(rest, dataSuffix)
		if !ours || !isData || len(digest) != 2*digestSize || strings.Trim(digest, "0123456789abcdef") != "" {
			continue
		}
		if found, _ := mentions(o.path, name); found && name != o.dataName {
			used = append(used, name)
		}
	}
	return used
}

// sweep removes the replaced model's data if no model in the folder names it, as a copy of that model would.
func (o *Output) sweep(dir *os.File, names, replaced []string) {
	for _, data := range replaced {
		needed := slices.ContainsFunc(names, func(name string) bool {
			found, err := mentions(filepath.Join(o.Dir(), name), data)
			return found || err != nil && !errors.Is(err, os.ErrNotExist)
		})
		if !needed {
			_ = dir.Sync()
			_ = os.Remove(filepath.Join(o.Dir(), data))
		}
	}
}

// removeLeftovers removes the temporary files that killed writers left for this path. It comes before
// writing, since they may be what fills the disk.
func (o *Output) removeLeftovers() {
	entries, _ := os.ReadDir(o.Dir()) // tidying up is optional
	for _, entry := range entries {
		name := entry.Name()
		digits, ours := strings.CutPrefix(name, "."+filepath.Base(o.path))
		if ours && entry.Type().IsRegular() && len(digits) >= tempDigits && strings.Trim(digits, "0123456789") == "" {
			removeAbandoned(filepath.Join(o.Dir(), name))
		}
	}
}

func removeAbandoned(path string) {
	f, err := os.Open(path)
	if err != nil {
		return
	}
	defer f.Close()
	// A writer locks its file just after creating it, so an empty one may be alive and not locked yet.
	if info, err := f.Stat(); err == nil && info.Size() > 0 && tryLock(f) == nil {
		_ = os.Remove(path)
	}
}

// mentions reports whether the file at path looks like a model and holds a name.
func mentions(path, name string) (bool, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || strings.HasSuffix(path, dataSuffix) {
		return false, err
	}
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	window := make([]byte, 64<<10)
	for offset := int64(0); ; offset += int64(len(window) - len(name)) {
		n, err := f.ReadAt(window, offset)
		switch {
		case err != nil && err != io.EOF:
			return false, err
		case offset == 0 && window[0] != modelTag:
			return false, nil
		case bytes.Contains(window[:n], []byte(name)):
			return true, nil
		case err == io.EOF:
			return false, nil
		}
	}
}
