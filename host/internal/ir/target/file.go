package target

import (
	"embed"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/format/tomlfile"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
)

//go:embed builtin/*.toml
var builtins embed.FS

// Names lists the built-in targets.
func Names() (names []string) {
	entries, _ := builtins.ReadDir("builtin") // it is embedded
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".toml"))
	}
	return names
}

// Text returns the file of a built-in target. Its first line is a comment that says what the target is.
func Text(name string) ([]byte, error) {
	if !slices.Contains(Names(), name) {
		return nil, diag.Errorf("there is no built-in target %q%s", name, diag.Suggest(name, Names())).
			Tryf("one of %s, or a file whose name ends in .toml", strings.Join(Names(), ", "))
	}
	return builtins.ReadFile("builtin/" + name + ".toml")
}

func builtin(name string) (*Target, error) {
	text, err := Text(name)
	if err != nil {
		return nil, err
	}
	return parse(name, text)
}

func readFile(path string) (*Target, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, diag.Errorf("cannot read the target: %v", err)
	}
	return parse(path, text)
}

func parse(path string, text []byte) (*Target, error) {
	t := &Target{}
	if err := tomlfile.Decode(path, text, t); err != nil {
		return nil, err
	}
	problems := slices.Concat(CheckOperators(path+": allowed_ops", t.AllowedOps), CheckOperators(path+": forbidden_ops", t.ForbiddenOps), t.checkLimits(path))
	if t.AllowedOps != nil && len(t.AllowedOps) == 0 {
		problems = append(problems, diag.Errorf("%s: allowed_ops is empty", path).Tryf("leave it out to allow every operator"))
	}
	if problem := CheckOpset(t.Opset); t.Opset != 0 && problem != "" {
		problems = append(problems, diag.Errorf("%s: opset %s", path, problem))
	}
	if _, err := json.Marshal(t.Settings); err != nil {
		problems = append(problems, diag.Errorf("%s: settings cannot be sent as JSON: %v", path, err))
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return t, nil
}

// CheckOpset says what is wrong with a target opset, as the rest of a sentence, or returns "".
func CheckOpset(opset int) string {
	if opset < lower.FirstOpset || opset > onnx.LatestOpset {
		return fmt.Sprintf("is %d, and must be from %d to %d", opset, lower.FirstOpset, onnx.LatestOpset)
	}
	return ""
}

// CheckOperators spells the operators of a list as rules do, and refuses a misspelt one, which would match nothing.
// A vendor's own domain cannot be checked.
func CheckOperators(list string, ops []string) (problems diag.List) {
	for i, given := range ops {
		ops[i] = strings.TrimPrefix(given, "ai.onnx::")
		domain, op := graph.SplitOp(ops[i])
		if op != ops[i] && (domain == "" || domain == "aten") {
			problems = append(problems, diag.Errorf(`%s holds %q, and takes ONNX operators such as "Gelu" or "com.microsoft::MoE"`, list, given))
		} else if known := schema.Operators(domain); len(known) > 0 && !slices.Contains(known, op) {
			problems = append(problems, diag.Errorf("%s holds %q, which is not an ONNX operator%s", list, given, diag.Suggest(op, known)))
		}
	}
	return problems
}
