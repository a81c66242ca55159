package diag

import (
	"fmt"
	"slices"
)

// PerGroup gives one diagnostic for all the items with the same key, in the order of each group's first.
func PerGroup[Items ~[]T, T any](items Items, key func(T) string, diagnose func(key string, group Items) *Diagnostic) (list List) {
	var keys []string
	groups := map[string]Items{}
	for _, item := range items {
		k := key(item)
		if groups[k] == nil {
			keys = append(keys, k)
		}
		groups[k] = append(groups[k], item)
	}
	for _, k := range keys {
		list = append(list, diagnose(k, groups[k]))
	}
	return list
}

// Counted words a number of things, as in "2 values".
func Counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// Nodes words a number of nodes.
func Nodes(count int) string { return Counted(count, "node") }

// AppendNew adds the lines that are new to a list, while it has fewer than most.
func AppendNew(most int, list []string, lines ...string) []string {
	for _, line := range lines {
		if len(list) < most && !slices.Contains(list, line) {
			list = append(list, line)
		}
	}
	return list
}
