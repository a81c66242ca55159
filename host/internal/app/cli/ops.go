package cli

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/job"
	"github.com/opdock/opdock/host/internal/job/ops"
)

func (a *app) opsCommand() *cobra.Command {
	var options ops.Options
	var markdown bool
	cmd := &cobra.Command{
		Use:     "ops [NAME]",
		Short:   "List the plugins' rules, or show which are asked for one operator and why",
		Example: "  opdock ops --opset 11\n  opdock ops aten::layer_norm --opset 17\n  opdock ops Concat\n  opdock ops cast_chain",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				options.Name = args[0]
			}
			result, err := runJob(cmd.Context(), a, job.Ops(), options)
			if err != nil {
				return err
			}
			a.printDiagnostics(result.Diagnostics)
			switch {
			case a.json:
				return a.printJSON(result)
			case markdown:
				_, err := fmt.Fprint(a.stdout, result.Markdown())
				return err
			}
			return a.printRules(result, options.Name != "")
		},
	}
	cmd.Flags().IntVar(&options.Opset, "opset", 0, "the target opset `N` (default: every opset, or with a name the configured one)")
	cmd.Flags().BoolVar(&options.Contrib, "contrib", false, "rank the rules as export --contrib does")
	cmd.Flags().BoolVar(&markdown, "markdown", false, "print tables of operator, lowest opset and plugins")
	a.jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("json", "markdown")
	return cmd
}

// printRules gives the rewrite rules a table of their own, since their patterns are wide.
func (a *app) printRules(result *ops.Result, explained bool) error {
	status := "NEEDS SETTING"
	if explained {
		status = fmt.Sprintf("AT OPSET %d", result.Opset)
	}
	operators := [][]string{{"OPERATOR", "KIND", "PLUGIN", "FROM OPSET", "PRIORITY", status}}
	rewrites := [][]string{{"REWRITE RULE", "KIND", "PLUGIN", "FROM OPSET", "PRIORITY", status, "PATTERN"}}
	for _, rule := range result.Rules {
		since, last := "", rule.Setting
		if rule.Since != 0 {
			since = strconv.Itoa(rule.Since)
		}
		if explained {
			last = rule.Why
		}
		row := []string{rule.Operator, rule.Kind, rule.Plugin, since, strconv.Itoa(rule.Priority), last}
		if rule.Pattern == "" {
			operators = append(operators, row)
		} else {
			rewrites = append(rewrites, append(row, rule.Pattern))
		}
	}
	if len(rewrites) == 1 {
		return a.printTable(operators)
	}
	if len(operators) > 1 {
		if err := a.printTable(operators); err != nil {
			return err
		}
		a.printLines("")
	}
	return a.printTable(rewrites)
}
