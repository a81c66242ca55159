package cli

import (
	"strconv"
	"strings"
)

// parseDims reads the values of --dim.
func parseDims(texts []string) (map[string]int64, error) {
	dims := map[string]int64{}
	for _, text := range texts {
		at := strings.LastIndexByte(text, '=')
		size, err := strconv.ParseInt(text[at+1:], 10, 64)
		if at <= 0 || err != nil || size < 0 {
			return nil, usagef("--dim takes a name and a size, as in batch=1, not %q", text)
		}
		if earlier, ok := dims[text[:at]]; ok && earlier != size {
			return nil, usagef("--dim gives %q two sizes", text[:at])
		}
		dims[text[:at]] = size
	}
	return dims, nil
}

// parseRenames reads the values of --rename-dim.
func parseRenames(texts []string) (map[string]string, error) {
	names := map[string]string{}
	for _, text := range texts {
		old, name, ok := strings.Cut(text, "=")
		if !ok {
			return nil, usagef("--rename-dim takes two names, as in x_0=batch, not %q", text)
		}
		if earlier, ok := names[old]; ok && earlier != name {
			return nil, usagef("--rename-dim gives %q two names", old)
		}
		names[old] = name
	}
	return names, nil
}
