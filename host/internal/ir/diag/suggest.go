package diag

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Suggest returns the end of a message that offers the known name nearest to a misspelt one, or "" if none is near.
func Suggest(name string, known []string) string {
	nearest, least := "", min(len(name), 64)/3+2
	for _, candidate := range known {
		if len(name) >= len(candidate)+least {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); d < least {
			nearest, least = candidate, d
		}
	}
	if nearest == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", nearest)
}
