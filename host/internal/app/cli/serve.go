package cli

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/app/daemon"
)

func (a *app) serveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon, which keeps the plugins running and reloads them when they change",
		Long: "Run the daemon on a Unix socket that only you can open.\n" +
			"It reloads when a plugin or the configuration changes, and on SIGHUP. SIGTERM lets the requests in hand finish.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			defer signal.Stop(reload)
			// Otherwise the daemon would end when the reader of its log does.
			brokenPipe := make(chan os.Signal, 1)
			signal.Notify(brokenPipe, syscall.SIGPIPE)
			defer signal.Stop(brokenPipe)
			return daemon.Serve(cmd.Context(), a.source, reload, a.stderr)
		},
	}
}
