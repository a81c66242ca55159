// Package scaffold writes the Go module of a new plugin, tied to the SDK that came with this opdock.
package scaffold

import (
	"embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/opdock/opdock/host/internal/ir/diag"
)

const (
	sdkModule = "github.com/opdock/opdock"
	// goSuffix keeps the templates from being compiled where they lie.
	goSuffix = ".txt"
)

//go:embed template
var templates embed.FS

// Write makes a module in dir, which is new or empty, and whose last element is the plugin's name.
// builtinDir is the folder of the built-in plugins, from which the SDK is found.
func Write(dir, builtinDir string) error {
	name := filepath.Base(dir)
	// Go would take a name such as v2 for a version, and call the program something else.
	if !regexp.MustCompile(`^[A-Za-z]([\w-]{0,62}[A-Za-z0-9])?$`).MatchString(name) || regexp.MustCompile(`^v\d+$`).MatchString(name) {
		return diag.Errorf("a plugin cannot be named %q", name).Tryf("a name of letters, digits, _ and -, such as acme")
	}
	if _, err := os.Stat(filepath.Join(builtinDir, name)); err == nil {
		return diag.Errorf("%s is the name of a built-in plugin, whose rules would all be lost", name).Tryf("another name")
	}
	sdk, err := findSDK(builtinDir)
	if err != nil {
		return err
	}
	files, err := moduleFiles(name, sdk)
	if err != nil {
		return diag.Errorf("cannot read the SDK in %s: %v", sdk, err).Tryf("install opdock again")
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return diag.Errorf("%s already exists and is not empty", dir).Tryf("another name, or another folder")
	}
	err = os.MkdirAll(dir, 0o755)
	for file, content := range files {
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, file), content, 0o644)
		}
	}
	if err != nil {
		return diag.Errorf("cannot write the plugin: %v", err)
	}
	return nil
}

// findSDK returns the root of the SDK's module: PREFIX/share/opdock, or the checkout that holds the build folder.
func findSDK(builtinDir string) (string, error) {
	prefix := filepath.Join(builtinDir, "..", "..")
	installed := filepath.Join(prefix, "share", "opdock")
	for _, dir := range []string{installed, filepath.Dir(prefix)} {
		if text, err := os.ReadFile(filepath.Join(dir, "go.mod")); err == nil && modfile.ModulePath(text) == sdkModule {
			return dir, nil
		}
	}
	return "", diag.Errorf("the SDK's source is not in %s", installed).Tryf("install with make install, which keeps bin, libexec and share together")
}

func moduleFiles(name, sdk string) (map[string][]byte, error) {
	goMod, errMod := moduleFile(name, sdk)
	goSum, errSum := os.ReadFile(filepath.Join(sdk, "go.sum"))
	files := map[string][]byte{"go.mod": goMod, "go.sum": goSum, ".gitignore": []byte("/" + name + "\n")}
	fill := strings.NewReplacer("NAMESPACE", strings.ReplaceAll(name, "-", "_"), "NAME", name)
	entries, err := fs.ReadDir(templates, "template")
	for _, entry := range entries {
		text, errRead := templates.ReadFile("template/" + entry.Name())
		files[strings.TrimSuffix(entry.Name(), goSuffix)], err = []byte(fill.Replace(string(text))), errors.Join(err, errRead)
	}
	return files, errors.Join(errMod, errSum, err)
}

// moduleFile requires all that the SDK's module does, at the same versions, so that its go.sum serves as it is.
func moduleFile(name, sdk string) ([]byte, error) {
	text, err := os.ReadFile(filepath.Join(sdk, "go.mod"))
	if err != nil {
		return nil, err
	}
	theirs, err := modfile.ParseLax("go.mod", text, nil)
	if err != nil {
		return nil, err
	}
	if theirs.Go == nil {
		return nil, errors.New("its go.mod names no version of Go")
	}
	ours := &modfile.File{}
	err = errors.Join(ours.AddModuleStmt("example.com/"+name), ours.AddGoStmt(theirs.Go.Version))
	required := []*modfile.Require{{}}
	required[0].Mod.Path, required[0].Mod.Version = sdkModule, "v0.0.0"
	for _, r := range theirs.Require {
		required = append(required, &modfile.Require{Mod: r.Mod, Indirect: true})
	}
	ours.SetRequireSeparateIndirect(required)
	err = errors.Join(err, ours.AddReplace(sdkModule, "", sdk, ""))
	ours.Cleanup()
	return modfile.Format(ours.Syntax), err
}
