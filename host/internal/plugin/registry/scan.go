package registry

import (
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/ir/diag"
)

// A file is a plugin as a folder lists it.
type file struct {
	name    string
	path    string
	builtin bool // in the built-in folder, or in the place of a plugin that is
	named   bool // by the user, and not found in a folder
	stamp   stamp
}

// A stamp changes whenever the file that a path leads to does. It is zero if the path leads nowhere.
type stamp struct {
	device, inode     uint64
	size              int64
	mode              uint32
	modified, changed unix.Timespec
}

func stampOf(path string) stamp {
	var s unix.Stat_t
	if unix.Stat(path, &s) != nil {
		return stamp{}
	}
	return stamp{uint64(s.Dev), s.Ino, s.Size, uint32(s.Mode), s.Mtim, s.Ctim} //nolint:unconvert // the types differ by system
}

func (s stamp) executable() bool { return s.mode&unix.S_IFMT == unix.S_IFREG && s.mode&0o111 != 0 }

// A listing is what the plugin folders hold.
type listing struct {
	files    []file // by name
	warnings []string
}

// scan lists the plugins. What previous, which may be empty, was serving is judged more kindly:
// its folder may be gone for now, and its file may not be executable yet.
func scan(c *config.Config, previous *snapshot) (listing, error) {
	var l listing
	byName := map[string]file{}
	var seen []fs.FileInfo
	for i, dir := range slices.Concat([]string{c.BuiltinDir}, c.PluginDirs) {
		builtin := i == 0
		info, err := os.Stat(dir)
		if errors.Is(err, fs.ErrNotExist) && (builtin || previous.config != nil && slices.Contains(previous.config.PluginDirs, dir)) {
			if dir != "" {
				l.warnings = append(l.warnings, fmt.Sprintf("the plugin folder %s does not exist", dir))
			}
			continue
		}
		if err == nil && slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			continue
		}
		seen = append(seen, info)
		files, err := scanFolder(dir, previous)
		if err != nil {
			return l, err
		}
		for _, f := range files {
			other, taken := byName[f.name]
			if taken && (builtin || filepath.Dir(other.path) != filepath.Clean(c.BuiltinDir)) {
				return l, diag.Errorf("two plugins are named %s", f.name).Detailf("%s", other.path).Detailf("%s", f.path).Tryf("rename or remove one")
			}
			f.builtin = builtin || taken
			byName[f.name] = f
		}
	}
	if name := NameOf(c.Candidate); c.Candidate != "" {
		byName[name] = file{name: name, path: c.Candidate, builtin: byName[name].builtin, named: true, stamp: stampOf(c.Candidate)}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Plugins)) {
		if _, ok := byName[name]; !ok {
			l.warnings = append(l.warnings, fmt.Sprintf("the configuration has [plugins.%s], but no plugin folder holds an executable file of that name", name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		l.files = append(l.files, byName[name])
	}
	return l, nil
}

func scanFolder(dir string, previous *snapshot) ([]file, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, diag.Errorf("cannot read a plugin folder: %v", err)
	}
	if worldWritable(dir) {
		return nil, diag.Errorf("the plugin folder %s is world-writable, so anyone could put a program in it", dir).Tryf("chmod o-w %s", dir)
	}
	var files []file
	for _, entry := range entries {
		if temporary(entry.Name()) {
			continue
		}
		f := file{name: NameOf(entry.Name()), path: strings.TrimSuffix(dir, "/") + "/" + entry.Name()}
		f.stamp = stampOf(f.path)
		dangling := entry.Type() == fs.ModeSymlink && f.stamp == stamp{}
		if dangling || f.stamp.executable() || previous.find(f.name).file.path == f.path {
			files = append(files, f)
		}
	}
	return files, nil
}

// NameOf returns the name of the plugin in a file.
func NameOf(path string) string { return strings.TrimSuffix(filepath.Base(path), ".py") }

// temporary recognises the names under which tools write a file before it is renamed, or keep the old one.
func temporary(name string) bool {
	return strings.HasPrefix(name, ".") || slices.ContainsFunc([]string{"~", ".tmp", ".new", ".old", ".bak", "-go-tmp-umask"},
		func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

func worldWritable(path string) bool { return stampOf(path).mode&0o002 != 0 }

// vet says why a file must not be run.
func (f file) vet() error {
	target, err := filepath.EvalSymlinks(f.path)
	if err != nil {
		return err
	}
	if !f.stamp.executable() {
		return errors.New("it is not an executable file")
	}
	for _, path := range []string{target, filepath.Dir(target)} {
		// In a sticky folder such as /tmp, others can add a file but cannot replace the one that was named.
		sticky := f.named && path != target && stampOf(path).mode&unix.S_ISVTX != 0
		if worldWritable(path) && !sticky {
			return fmt.Errorf("%s is world-writable, so anyone could replace the program; chmod o-w mends that", path)
		}
	}
	return nil
}

// checkComplete refuses an ELF program that is cut short. One that lacks only its end would start, and crash later.
func checkComplete(path string) error {
	program, err := os.Open(path)
	if err != nil {
		return err
	}
	defer program.Close()
	magic := make([]byte, len(elf.ELFMAG))
	if n, _ := program.ReadAt(magic, 0); n == 0 {
		return errors.New("the file is empty")
	} else if string(magic) != elf.ELFMAG {
		return nil
	}
	errCut := errors.New("the file is cut short, or still being written")
	parsed, err := elf.NewFile(program)
	if err != nil {
		return errCut
	}
	size := uint64(stampOf(path).size)
	for _, segment := range parsed.Progs {
		if segment.Filesz > 0 && segment.Off+segment.Filesz > size {
			return errCut
		}
	}
	for _, section := range parsed.Sections {
		if section.Type != elf.SHT_NOBITS && section.Offset+section.FileSize > size {
			return errCut
		}
	}
	return nil
}
