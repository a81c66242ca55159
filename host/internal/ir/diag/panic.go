package diag

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
)

// Recover turns a panic into an error, so that a bug fails one request and not the daemon.
// Defer it in every goroutine that works on a model or on a plugin's file.
func Recover(err *error) {
	if cause := recover(); cause != nil {
		*err = Errorf("internal error in opdock: %v", cause).Detailf("in %s", panicSite()).
			Tryf("report it as a bug, with the model if you can")
	}
}

// panicSite names the innermost function of ours on the stack of the panic being recovered.
func panicSite() string {
	counters := make([]uintptr, 32)
	frames := runtime.CallersFrames(counters[:runtime.Callers(3, counters)])
	for {
		frame, more := frames.Next()
		if strings.Contains(frame.Function, "/opdock/") || !more {
			return fmt.Sprintf("%s, line %d", filepath.Base(frame.Function), frame.Line)
		}
	}
}
