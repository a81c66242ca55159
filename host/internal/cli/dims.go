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
