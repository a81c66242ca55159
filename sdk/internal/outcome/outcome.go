// Package outcome ends a rule early from any depth, so that rules need no error handling.
package outcome

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/opdock/opdock/sdk/wire"
)

type ending struct{ failure *wire.Failure }

// Stop ends the rule without a failure.
func Stop() { panic(ending{}) }

// Decline ends the rule because it does not support the case.
func Decline(format string, args ...any) { fail(wire.FailureKind_FAILURE_KIND_DECLINED, format, args) }

// Invalid ends the rule because the model is at fault.
func Invalid(format string, args ...any) { fail(wire.FailureKind_FAILURE_KIND_INVALID, format, args) }

// Bug ends the rule because it misuses the SDK.
func Bug(format string, args ...any) {
	fail(wire.FailureKind_FAILURE_KIND_BUG, "%s%s", []any{fmt.Sprintf(format, args...), place()})
}

// Fail ends the rule with a failure that an inner Run returned.
func Fail(failure *wire.Failure) { panic(ending{failure}) }

func fail(kind wire.FailureKind, format string, args []any) {
	panic(ending{failure(kind, fmt.Sprintf(format, args...))})
}

func failure(kind wire.FailureKind, message string) *wire.Failure {
	return &wire.Failure{Kind: kind, Message: strings.ToValidUTF8(message, "\uFFFD")}
}

// Run calls rule and returns how it failed: nil if it returned or stopped. A panic is a bug in the plugin.
func Run(rule func()) (failed *wire.Failure) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case ending:
			failed = cause.failure
		default:
			failed = failure(wire.FailureKind_FAILURE_KIND_BUG, fmt.Sprintf("panic: %v%s", cause, place()))
		}
	}()
	rule()
	return nil
}

// place names the innermost caller that is the plugin's own code.
func place() string {
	var callers [64]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		standard := !strings.HasPrefix(frame.Function, "main.") && !strings.Contains(frame.Function, "/") ||
			strings.HasPrefix(frame.Function, "internal/")
		if !standard && !strings.HasPrefix(frame.Function, "github.com/opdock/opdock/sdk") {
			return fmt.Sprintf(" (%s:%d)", frame.File[strings.LastIndexByte(frame.File, '/')+1:], frame.Line)
		}
	}
	return ""
}
