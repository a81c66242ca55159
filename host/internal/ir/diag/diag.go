// Package diag is how opdock tells a user what went wrong: the place, the cause and the fix.
// The command line prints diagnostics and the daemon sends the same ones as JSON.
package diag

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Severity tells a failure from a remark.
type Severity string

// The severities.
const (
	SeverityError   Severity = "error"
	SeverityWarning Severity = "warning"
	SeverityNote    Severity = "note"
)

// Diagnostic is one message. It is an error too, so a function can return it as it is.
type Diagnostic struct {
	Severity Severity `json:"severity"`
	Summary  string   `json:"summary"`
	// Details gives the places and the causes, a line each.
	Details []string `json:"details,omitempty"`
	Fix     string   `json:"fix,omitempty"`

	// These repeat, for programs, what the text says about an operator that cannot be exported.
	Operator    string `json:"operator,omitempty"`
	Count       int    `json:"count,omitempty"`
	LowestOpset int    `json:"lowest_opset,omitempty"`
}

// Errorf starts a diagnostic that fails the job.
func Errorf(format string, args ...any) *Diagnostic {
	return &Diagnostic{Severity: SeverityError, Summary: fmt.Sprintf(format, args...)}
}

// Warningf starts a diagnostic about a job that goes on.
func Warningf(format string, args ...any) *Diagnostic {
	return &Diagnostic{Severity: SeverityWarning, Summary: fmt.Sprintf(format, args...)}
}

// Notef starts a diagnostic that only informs.
func Notef(format string, args ...any) *Diagnostic {
	return &Diagnostic{Severity: SeverityNote, Summary: fmt.Sprintf(format, args...)}
}

// Detailf adds a line of detail and returns d.
func (d *Diagnostic) Detailf(format string, args ...any) *Diagnostic {
	d.Details = append(d.Details, fmt.Sprintf(format, args...))
	return d
}

// Tryf sets the fix and returns d.
func (d *Diagnostic) Tryf(format string, args ...any) *Diagnostic {
	d.Fix = fmt.Sprintf(format, args...)
	return d
}

// Error gives the diagnostic as it is printed, without a final newline.
func (d *Diagnostic) Error() string {
	lines := []string{string(d.Severity) + ": " + Printable(d.Summary)}
	for _, detail := range d.Details {
		lines = append(lines, "  "+Printable(detail))
	}
	if d.Fix != "" {
		lines = append(lines, "  try: "+Printable(d.Fix))
	}
	return strings.Join(lines, "\n")
}

// List is several diagnostics as one error.
type List []*Diagnostic

func (l List) Error() string {
	texts := make([]string, len(l))
	for i, d := range l {
		texts[i] = d.Error()
	}
	return strings.Join(texts, "\n")
}

// From returns the diagnostics that err is or wraps. Any other error becomes the summary of one.
func From(err error) List {
	if list, ok := errors.AsType[List](err); ok {
		return list
	}
	if d, ok := errors.AsType[*Diagnostic](err); ok {
		return List{d}
	}
	return List{Errorf("%v", err)}
}

// Printable escapes what a terminal would act on, since names come from models and plugins.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
