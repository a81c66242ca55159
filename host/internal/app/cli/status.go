package cli

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/app/daemon"
	"github.com/opdock/opdock/host/internal/ir/diag"
)

const shortHash = 12

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the daemon's plugins, and why any was not reloaded",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// With the socket given the file is not read: it may be the broken thing that status is to explain.
			socket := a.source.Daemon()
			if socket == "" {
				c, err := a.source.Load()
				if err != nil {
					return err
				}
				socket = c.Socket
			}
			var status daemon.Status
			if err := daemon.Client(socket).Get(cmd.Context(), daemon.StatusRoute, &status); err != nil {
				return err
			}
			if a.json {
				return a.printJSON(status)
			}
			return a.printStatus(status)
		},
	}
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) printStatus(status daemon.Status) error {
	rows := [][]string{{"PLUGIN", "STATE", "VERSION", "SHA-256", "PID", "PRIORITY", "RULES", "RESTARTS", "LAST ERROR"}}
	for _, p := range status.Plugins {
		state, pid := string(p.State), ""
		if p.Stale {
			state += " (last good)"
		}
		if p.PID != 0 {
			pid = strconv.Itoa(p.PID)
		}
		rows = append(rows, []string{
			p.Name, state, p.Version, p.SHA256[:min(shortHash, len(p.SHA256))], pid,
			strconv.Itoa(p.Priority), strconv.Itoa(p.Rules), strconv.Itoa(p.Restarts), p.LastError,
		})
	}
	fmt.Fprintf(a.stdout, "generation %d, pid %d\n", status.Generation, status.PID)
	if status.ReloadError != "" {
		fmt.Fprintf(a.stdout, "not reloaded: %s\n", diag.Printable(status.ReloadError))
	}
	for _, warning := range status.Warnings {
		fmt.Fprintf(a.stdout, "warning: %s\n", diag.Printable(warning))
	}
	return a.printTable(rows)
}
