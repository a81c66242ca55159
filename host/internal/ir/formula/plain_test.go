package formula

import (
	"fmt"
	"strings"
	"testing"

	"github.com/opdock/opdock/sdk/sym"
)

func TestReduceRestatesConditions(t *testing.T) {
	names := Names{Path: func(path []string) *Formula { return Int(sym.Var(path[1])) }}
	spell := strings.NewReplacer("a", "L['a']", "b", "L['b']")
	for given, want := range map[string]string{
		"a > 1; b > 1; 1 != a*b":          "[a > 1 b > 1]",
		"a > 0; b > 0; 1 != a*b":          "[a > 0 b > 0 1 != a*b]",
		"(a > 1 or 2 != 2*a) or 1 != a":   "[1 != a]",
		"a > 1 or b > 1":                  "[a > 1 or b > 1]",
		"a+b >= 6; a+b != 6":              "[a+b >= 7]",
		"a+b >= 6; a+b != 7":              "[a+b >= 6 a+b != 7]",
		"a % 3 <= 0":                      "[a % 3 == 0]",
		"a % 3 <= 1":                      "[a % 3 <= 1]",
		"a + (8 + (-1)*(a % 8)) % 8 == a": "[a % 8 == 0]",
	} {
		var conditions []*Formula
		for text := range strings.SplitSeq(spell.Replace(given), "; ") {
			conditions = append(conditions, Parse(text, names))
		}
		conditions = Reduce(conditions, func(*Formula) Substitution { return nil })
		for i, f := range conditions {
			conditions[i] = f.Shortest()
		}
		if got := fmt.Sprint(conditions); got != want {
			t.Errorf("%s: got %s, want %s", given, got, want)
		}
	}
}
