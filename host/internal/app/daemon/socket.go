package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/plugin/janitor"
)

// lockWait covers the moment after a daemon is killed in which its janitor still holds the lock.
const lockWait = 2 * time.Second

func checkLength(path string) error {
	if limit := len(syscall.RawSockaddrUnix{}.Path) - 1; len(path) > limit {
		return diag.Errorf("the socket path %s is %d bytes long, and the system allows %d", path, len(path), limit).Tryf("give a shorter one with --socket")
	}
	return nil
}

// listen binds a socket that only its owner can open. A stale socket is replaced; a live one, or any other
// file, is left alone. The socket is removed by release, or when this process dies.
func listen(path string) (listener *net.UnixListener, release func(), err error) {
	if strings.HasPrefix(path, "@") {
		path = "./" + path // an abstract socket has no permissions
	}
	if err := checkLength(path); err != nil {
		return nil, nil, err
	}
	if err := prepareFolder(filepath.Dir(path)); err != nil {
		return nil, nil, err
	}
	lock, err := claim(path)
	if err != nil {
		return nil, nil, err
	}
	if err = removeStale(path); err == nil {
		// A chmod after binding would leave a moment in which others could connect. The umask applies to
		// the whole process, which is safe because nothing else makes files yet.
		mask := syscall.Umask(0o177)
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
		syscall.Umask(mask)
	}
	if err != nil {
		return nil, nil, errors.Join(err, os.Remove(lock.Name()), lock.Close())
	}
	listener.SetUnlinkOnClose(false)
	return listener, janitor.Watch(lock, path, lock.Name()), nil
}

// prepareFolder refuses another user's folder, in which that user could put a socket in place of ours.
func prepareFolder(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("cannot make the socket's folder: %w", err)
	}
	var info syscall.Stat_t
	if syscall.Stat(dir, &info) == nil && info.Uid != 0 && int(info.Uid) != os.Getuid() && os.Getuid() != 0 {
		return diag.Errorf("the socket's folder %s belongs to another user", dir).Tryf("give a path in a folder of your own with --socket")
	}
	return nil
}

// claim takes the lock beside the socket, so that of two daemons that find it stale only one replaces it.
func claim(path string) (*os.File, error) {
	for deadline := time.Now().Add(lockWait); ; time.Sleep(10 * time.Millisecond) {
		lock, err := os.OpenFile(path+".lock", os.O_RDONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
		if err != nil {
			return nil, fmt.Errorf("cannot lock the socket: %w", err)
		}
		// The last holder removes the file before it lets go of the lock.
		if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil && janitor.InPlace(lock) {
			return lock, nil
		}
		_ = lock.Close()
		if probe(path) == nil {
			return nil, errLive(path)
		}
		if time.Now().After(deadline) {
			return nil, diag.Errorf("another daemon holds %s, and may be finishing its last requests", lock.Name()).Tryf("wait for it to end")
		}
	}
}

func probe(path string) error {
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func errLive(path string) error {
	return diag.Errorf("a daemon is already listening on %s", path).Tryf("stop it, or give another path with --socket")
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return diag.Errorf("%s exists and is not a socket", path).Tryf("give another path with --socket")
	case !errors.Is(probe(path), syscall.ECONNREFUSED):
		return errLive(path)
	}
	return os.Remove(path)
}
