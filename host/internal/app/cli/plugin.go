package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/app/logs"
	"github.com/opdock/opdock/host/internal/author/plugincheck"
	"github.com/opdock/opdock/host/internal/author/scaffold"
)

// pluginCommand groups the tools for plugin authors. They start the plugins themselves, even if a daemon is named.
func (a *app) pluginCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "plugin", Short: "Make, try and check plugins"}
	cmd.AddCommand(a.newCommand(), a.tryCommand(), a.checkCommand())
	return cmd
}

func (a *app) newCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "new NAME",
		Short:   "Make a Go module in ./NAME with a working plugin and its test",
		Example: "  opdock plugin new acme",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := scaffold.Write(args[0], config.Default().BuiltinDir); err != nil {
				return err
			}
			a.printLines("made "+args[0], `  there, "go test ./..." tests the plugin and "go build" builds it; README.md has more`)
			return nil
		},
	}
}

func (a *app) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check BINARY",
		Short:   "Check a plugin's handshake, its rules, its clashes with other plugins and its answers to its examples",
		Example: "  opdock plugin check ./acme\n  opdock plugin check ./acme --config opdock.toml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.source.Load()
			if err != nil {
				return err
			}
			log := logs.New(a.stderr, c.Log)
			result, err := plugincheck.Run(cmd.Context(), c, args[0], log)
			log.Close()
			if err != nil {
				return err
			}
			a.printDiagnostics(result.Diagnostics)
			if a.json {
				return a.printJSON(result)
			}
			a.printLines(fmt.Sprintf("%s passes: protocol version %d, %d rules, %d examples", result.Plugin, result.Protocol, result.Rules, len(result.Examples)))
			for _, example := range result.Examples {
				a.printLines("  " + example.String())
			}
			return nil
		},
	}
	a.jsonFlag(cmd)
	return cmd
}
