// Package janitor removes files when this process ends, even by SIGKILL, which it cannot act on itself.
package janitor

import (
	"os"
	"os/exec"
	"slices"
	"syscall"
)

// The shell waits for the end of a pipe that only this process can write to.
const script = `trap '' HUP INT TERM; read -r _; exec rm -rf -- "$@"`

// Watch arranges for the paths to be removed, in order, when this process ends or calls the function returned.
// The lock stays held until they are gone. Otherwise a new process could make files of the same names and lose them.
// On a system without a shell the paths are left behind after SIGKILL, and only then.
func Watch(lock *os.File, paths ...string) (remove func()) {
	cmd := exec.Command("/bin/sh", slices.Concat([]string{"-c", script, "opdock-janitor"}, paths)...)
	cmd.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	cmd.ExtraFiles = []*os.File{lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := cmd.StdinPipe() // cmd keeps the write end open until Wait
	if err == nil {
		err = cmd.Start()
	}
	return func() {
		if err == nil {
			_ = cmd.Process.Kill()
		}
		for _, path := range paths {
			_ = os.RemoveAll(path)
		}
		if err == nil {
			_ = cmd.Wait()
		}
		_ = lock.Close()
	}
}

// InPlace reports whether an open file is still the one that its name leads to.
func InPlace(file *os.File) bool {
	opened, _ := file.Stat()
	named, _ := os.Stat(file.Name())
	return os.SameFile(opened, named)
}
