package publish

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// modelTag is the first byte of an ONNX model, the tag of its IR version.
	modelTag = 0x08
	// locationEntry is how a tensor's external_data entry is encoded, up to the length of the location.
	locationEntry = "\x0a\x08location\x12"
	// maxEntry is the size of such an entry with the longest path that a system opens.
	maxEntry = len(locationEntry) + 2 + 4096
)

// userOf returns the name of a model that uses the data file of this name, or "". It looks at the job's input,
// and at the models in each folder from the output's down to the file's.
func (o *Output) userOf(name string) (string, error) {
	path := filepath.Join(o.Dir(), name)
	for folder := filepath.Dir(path); ; folder = filepath.Dir(folder) {
		entries, err := os.ReadDir(folder)
		if err != nil {
			return "", err
		}
		relative, _ := filepath.Rel(folder, path) // cannot fail: it is inside
		for _, entry := range entries {
			used, err := locations(filepath.Join(folder, entry.Name()))
			if used[relative] {
				return entry.Name(), nil
			} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return "", err
			}
		}
		if folder == o.Dir() {
			break
		}
	}
	if !o.inPlace && o.holdsInputWeights(path) {
		return o.reads[0], nil
	}
	return "", nil
}

// locations returns the external data locations in the file at path, if that looks like a model.
// It searches the bytes without parsing them, so that a damaged model keeps its data too.
func locations(path string) (map[string]bool, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || strings.HasSuffix(path, dataSuffix) {
		return nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	found := map[string]bool{}
	window := make([]byte, 64<<10)
	for offset := int64(0); err == nil; offset += int64(len(window) - maxEntry) {
		var n int
		if n, err = f.ReadAt(window, offset); offset == 0 && window[0] != modelTag {
			break
		}
		for rest, more := window[:n], true; more; {
			_, rest, more = bytes.Cut(rest, []byte(locationEntry))
			if location, size := protowire.ConsumeString(rest); size > 0 {
				found[filepath.Clean(location)] = true
			}
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return found, err
}
