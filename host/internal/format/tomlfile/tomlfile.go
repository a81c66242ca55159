// Package tomlfile decodes the TOML files that people write: the configuration and targets.
package tomlfile

import (
	"bytes"
	"errors"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/opdock/opdock/host/internal/ir/diag"
)

// Decode lays the text of the file at path over the struct that into points to. An unknown key is an error.
func Decode(path string, text []byte, into any) error {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return diag.Errorf("%s is not UTF-8 text, which TOML requires", path).Tryf("save it as UTF-8")
	}
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(into)
	if err == nil {
		return nil
	}
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		var list diag.List
		for _, e := range unknown.Errors {
			line, _ := e.Position()
			key := strings.Join(e.Key(), ".")
			list = append(list, diag.Errorf("%s:%d: unknown key %q%s", path, line, key, diag.Suggest(key, keys(into))).
				Tryf("check its spelling, and the [table] that it comes after"))
		}
		return list
	}
	cause := strings.TrimPrefix(err.Error(), "toml: ")
	cause = regexp.MustCompile(`struct field \S+ of type`).ReplaceAllString(cause, "a key that takes")
	if e, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := e.Position()
		return diag.Errorf("%s:%d: %s", path, line, cause)
	}
	return diag.Errorf("%s: %s", path, cause)
}

// keys lists those at the top of a file.
func keys(into any) (names []string) {
	for field := range reflect.TypeOf(into).Elem().Fields() {
		if name := field.Tag.Get("toml"); name != "-" {
			names = append(names, name)
		}
	}
	return names
}
