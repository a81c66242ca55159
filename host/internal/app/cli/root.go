// Package cli owns the command line: the flags, what is printed, and the exit status.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/job"
	"github.com/opdock/opdock/sdk"
)

// The exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// app is what every command shares: the global flags and the two streams.
type app struct {
	source         config.Source
	stdout, stderr io.Writer
	// json is the --json flag of the commands that have one. With it a failure is printed as the API would send it.
	json bool
}

func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.exportCommand(),
		a.convertCommand(),
		a.inferCommand(),
		a.opsCommand(),
		a.targetsCommand(),
		a.requestCommand(),
		a.pluginCommand(),
		a.serveCommand(),
		a.statusCommand(),
	}
}

// usageError is a mistake on the command line that only a command's own code can notice.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs a command line and returns the exit status.
func Main(args []string, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	a := &app{stdout: stdout, stderr: stderr}
	root := a.root()
	root.SetArgs(args)
	began := false // until a command begins, an error is cobra's, about the usage
	markBeginning(root, &began)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	status := exitFailed
	if _, usage := errors.AsType[usageError](err); usage || !began {
		status, err = exitUsage, usageDiagnostic(cmd, err)
	} else if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	if a.json {
		_ = a.printJSON(job.FailureOf(err))
	}
	fmt.Fprintln(stderr, diag.From(err))
	return status
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "opdock",
		Short:         "Export PyTorch programs to ONNX at any opset, simplify ONNX models and infer their symbolic shapes",
		Version:       sdk.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&a.source.File, "config", "", "read the configuration from `FILE` ($OPDOCK_CONFIG)")
	flags.StringArrayVar(&a.source.PluginDirs, "plugin-dir", nil, "load the plugins in `DIR` beside the built-in ones; repeatable ($OPDOCK_PLUGIN_DIR)")
	flags.StringVar(&a.source.Socket, "socket", "", "the `PATH` of the daemon's socket ($OPDOCK_SOCKET)")
	flags.StringVar(&a.source.LogLevel, "log-level", "", "log at `LEVEL`: debug, info, warn, error or off ($OPDOCK_LOG_LEVEL)")
	flags.StringVar(&a.source.LogFormat, "log-format", "", "log in `FORMAT`: text or json ($OPDOCK_LOG_FORMAT)")
	root.AddCommand(a.commands()...)
	return root
}

// markBeginning makes each command set began when it runs. One that only groups others is wrong usage by itself.
func markBeginning(cmd *cobra.Command, began *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*began = true
			return run(cmd, args)
		}
	} else {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unknown command %q for %q", args[0], cmd.CommandPath())
			}
			fmt.Fprintln(cmd.ErrOrStderr(), cmd.UsageString())
			return errors.New("no command was given")
		}
	}
	for _, sub := range cmd.Commands() {
		markBeginning(sub, began)
	}
}

func usageDiagnostic(cmd *cobra.Command, err error) error {
	return diag.Errorf("%s", strings.Join(strings.Fields(err.Error()), " ")).Detailf("usage: %s", cmd.UseLine()).Tryf("%s --help", cmd.CommandPath())
}
