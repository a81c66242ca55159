package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

func writing(text string) func(io.WriterAt) error {
	return func(w io.WriterAt) error {
		_, err := w.WriteAt([]byte(text), 0)
		return err
	}
}

// put publishes data, and a model that consists of the data's name.
func put(ctx context.Context, path, data string) error {
	out, err := Begin(Target{Path: path})
	if err != nil {
		return err
	}
	defer out.Close()
	name, err := out.WriteData(writing(data))
	if err != nil {
		return err
	}
	return out.Commit(ctx, writing(string(protowire.AppendString([]byte("\x08"+locationEntry), name))))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect checks the data that a model names, and the number of files beside it.
func expect(t *testing.T, path string, files int, data ...string) {
	t.Helper()
	model, err := os.ReadFile(path)
	must(t, err)
	name, _ := protowire.ConsumeString(model[1+len(locationEntry):])
	got, err := os.ReadFile(filepath.Join(filepath.Dir(path), name))
	must(t, err)
	entries, _ := os.ReadDir(filepath.Dir(path))
	if !slices.Contains(data, string(got)) || len(entries) != files {
		t.Fatalf("got %q among %v, want one of %q among %d files", got, entries, data, files)
	}
}

func TestReplacingRemovesOnlyUnusedData(t *testing.T) {
	path := filepath.Join(t.TempDir(), "é m.onnx")
	for _, data := range []string{"one", "one", "two"} {
		must(t, put(t.Context(), path, data))
		expect(t, path, 2, data)
	}
	backup := path + " copy"
	must(t, os.Link(path, backup))
	must(t, put(t.Context(), path, "three"))
	expect(t, path, 4, "three")
	expect(t, backup, 4, "two")
}

func TestFailureLeavesTheEarlierModel(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.onnx")
	must(t, put(t.Context(), path, "old"))

	out, err := Begin(Target{Path: path})
	must(t, err)
	_, err = out.WriteData(writing("new"))
	must(t, err)
	err = out.Commit(t.Context(), func(io.WriterAt) error { return &fs.PathError{Op: "write", Err: syscall.ENOSPC} })
	out.Close()
	if err == nil || !strings.Contains(err.Error(), "m.onnx: no space left") {
		t.Errorf("on a full disk: %v", err)
	}
	expect(t, path, 2, "old")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := put(ctx, path, "new"); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancellation: %v", err)
	}
	expect(t, path, 2, "old")
}

func TestConcurrentWritersDoNotMix(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.onnx")
	var group sync.WaitGroup
	for i := range 12 {
		group.Go(func() {
			if err := put(t.Context(), path, fmt.Sprint(i%3)); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	expect(t, path, 2, "0", "1", "2")
}

func TestLeftoversOfAKilledWriterAreRemoved(t *testing.T) {
	dir := t.TempDir()
	killed, err := Begin(Target{Path: filepath.Join(dir, "m.onnx")})
	must(t, err)
	must(t, killed.writeModel(writing("model")))
	must(t, killed.model.File.Close())
	must(t, os.Rename(killed.model.Name(), filepath.Join(dir, ".m.onnx1234567890123456789")))
	must(t, os.WriteFile(filepath.Join(dir, ".m.onnx2"), []byte("the user's"), 0o600))
	must(t, put(t.Context(), filepath.Join(dir, "m.onnx"), "data"))
	expect(t, filepath.Join(dir, "m.onnx"), 3, "data")
}

func TestLinksAreFollowedAndPermissionsKept(t *testing.T) {
	dir := t.TempDir()
	link, target := filepath.Join(dir, "latest.onnx"), filepath.Join(dir, "v1.onnx")
	must(t, os.Symlink(target, link))
	must(t, put(t.Context(), link, "one"))
	must(t, os.Chmod(target, 0o600))
	must(t, put(t.Context(), link, "two"))
	expect(t, link, 3, "two")
	if info, _ := os.Stat(link); info.Mode().Perm() != 0o600 {
		t.Errorf("the mode became %v", info.Mode())
	}
}

func TestRefusals(t *testing.T) {
	dir := t.TempDir()
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	must(t, os.Symlink("loop", filepath.Join(dir, "loop")))
	for name, want := range map[string]string{
		"missing/m.onnx": "does not exist", ".": "it is a folder", "pipe": "not a regular file", "loop": "symbolic links",
	} {
		if _, err := Begin(Target{Path: filepath.Join(dir, name)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func TestTheLongestName(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("é", 125)+".onnx")
	for _, data := range []string{"one", "two"} {
		must(t, put(t.Context(), path, data))
		expect(t, path, 2, data)
	}
}
