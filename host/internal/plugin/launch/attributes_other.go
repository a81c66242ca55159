//go:build !linux

package launch

import "syscall"

// processAttributes puts a plugin in its own group, which can be killed whole and does not get the terminal's Ctrl-C.
func processAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
