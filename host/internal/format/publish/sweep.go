package publish

import (
	"context"
	"errors"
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
	// lockTimeout is how long to wait for the folder. Another writer holds it only to rename and sweep.
	lockTimeout = 30 * time.Second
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
	}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Millisecond)), backoff.WithMaxElapsedTime(lockTimeout))
	return dir, err == nil
}

// isDataName reports whether WriteData may have given a file this name.
func isDataName(name string) bool {
	rest, ok := strings.CutSuffix(name, dataSuffix)
	digest := strings.TrimPrefix(filepath.Ext(rest), ".")
	return ok && len(digest) == 2*digestSize && strings.Trim(digest, "0123456789abcdef") == ""
}

// replacedData lists the files that WriteData made and the model about to be replaced uses. They may have been
// made for another model, since an inferred model shares the data of its input.
func (o *Output) replacedData() (names []string) {
	entries, _ := os.ReadDir(o.Dir()) // tidying up is optional
	for _, entry := range entries {
		if isDataName(entry.Name()) && entry.Name() != o.dataName {
			names = append(names, entry.Name())
		}
	}
	if len(names) == 0 {
		return nil // which spares reading the model
	}
	used, _ := locations(o.path)
	return slices.DeleteFunc(names, func(name string) bool { return !used[name] })
}

// sweep removes those of the data files that are writable and that no model uses any more.
func (o *Output) sweep(dir *os.File, names []string) {
	for _, name := range names {
		path := filepath.Join(o.Dir(), name)
		if info, err := os.Lstat(path); err != nil || info.Mode().Perm()&0o222 == 0 {
			continue
		}
		if user, err := o.userOf(name); user == "" && err == nil {
			_ = dir.Sync()
			_ = os.Remove(path)
		}
	}
}

// removeLeftovers removes the temporary files that killed writers left for this path. It comes before
// writing, since they may be what fills the disk.
func (o *Output) removeLeftovers() {
	entries, _ := os.ReadDir(o.Dir()) // tidying up is optional
	for _, entry := range entries {
		name := entry.Name()
		digits, ours := strings.CutPrefix(name, "."+o.stem())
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
