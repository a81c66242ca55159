package launch

import "syscall"

// processAttributes puts a plugin in its own group, which can be killed whole and does not get the terminal's Ctrl-C.
// The parent-death signal ends a plugin that is not watching its lifeline.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
