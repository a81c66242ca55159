package cli

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/job"
)

// requestCommand is the daemon's API without a daemon, so that a client has one way to spell a job.
func (a *app) requestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    "request",
		Short:  "Do one job of the daemon's API: read its request from stdin, and print its reply",
		Hidden: true,
	}
	cmd.AddCommand(requestFor(a, job.Export()), requestFor(a, job.Convert()), requestFor(a, job.Infer()))
	return cmd
}

func requestFor[O, R any](a *app, j job.Job[O, R]) *cobra.Command {
	return &cobra.Command{
		Use:   j.Name,
		Short: "Do what POST " + j.Route() + " does",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.json = true
			var options O
			decoder := json.NewDecoder(cmd.InOrStdin())
			decoder.DisallowUnknownFields()
			if err := decoder.Decode(&options); err != nil {
				return usagef("cannot read the request: %v", err)
			}
			result, err := runJob(cmd.Context(), a, j, options)
			if err != nil {
				return err
			}
			return a.printJSON(result)
		},
	}
}
