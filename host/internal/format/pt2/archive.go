package pt2

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/opdock/opdock/host/internal/format/filekind"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/weights"
)

// maxDeflateRatio is more than the deflate format can reach.
const maxDeflateRatio = 1100

// archive is the zip container.
type archive struct {
	name    string // for messages
	file    *os.File
	size    int64
	entries map[string]*zip.File // by their names below the root folder
	model   string               // the name of the program in it

	// Compressed weights are unpacked into a file without a name.
	unpacked     *os.File
	unpackedSize int64
	places       map[*zip.File]place
	checked      []*checkedEntry
}

// place is where the bytes of an entry can be read.
type place struct {
	file   weights.File
	offset int64
}

// Files implements publish.Source.
func (a *archive) Files() []string { return []string{a.name} }

// Verify compares each entry that holds a weight in use with its checksum, unless reading it has done so already.
func (a *archive) Verify(ctx context.Context) error {
	for _, entry := range a.checked {
		if err := entry.verify(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Close releases the files that the weights refer to.
func (a *archive) Close() error {
	if a.unpacked != nil {
		_ = a.unpacked.Close() // nothing in it is needed any more
	}
	return a.file.Close()
}

func (a *archive) damaged(format string, args ...any) *diag.Diagnostic {
	return diag.Errorf("%s is damaged", a.name).Detailf(format, args...).Tryf("save or download it again")
}

func (a *archive) tooOld() error {
	return diag.Errorf("%s was saved by PyTorch 2.8 or older", a.name).
		Detailf("those versions pickle the weights, and opdock never unpickles").
		Tryf("export and save the program with PyTorch 2.9 or newer")
}

// index reads the table of contents and finds the program.
func (a *archive) index() error {
	info, err := a.file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return diag.Errorf("%s is not a regular file", a.name).Tryf("the path of a file saved by torch.export.save")
	}
	a.size = info.Size()
	var files []*zip.File
	if contents, err := zip.NewReader(a.file, a.size); err == nil {
		files = contents.File
	}
	root, found := "", false
	for _, f := range files {
		switch folder, base := path.Split(f.Name); {
		case base == "serialized_exported_program.json":
			return a.tooOld()
		case base == "archive_format" && (!found || len(folder) < len(root)):
			root, found = folder, true
		}
	}
	if !found {
		if mismatch := filekind.Mismatch(a.name, a.file, a.size, filekind.PT2); mismatch != nil {
			return mismatch
		}
		return diag.Errorf("%s is not an exported program (.pt2)", a.name).Tryf("a file saved by torch.export.save")
	}
	a.entries, a.places = make(map[string]*zip.File, len(files)), map[*zip.File]place{}
	var models []string
	var packed uint64
	compiled := false
	for _, f := range files {
		name, inside := strings.CutPrefix(f.Name, root)
		if !inside {
			continue
		}
		a.entries[name] = f
		compiled = compiled || strings.HasPrefix(name, "data/aotinductor/")
		if folder, base := path.Split(name); folder == "models/" && path.Ext(base) == ".json" && base[0] != '.' {
			models = append(models, strings.TrimSuffix(base, ".json"))
		}
		if f.Method != zip.Store {
			packed += min(f.UncompressedSize64, maxUnpacked+1)
		}
	}
	if packed > maxUnpacked {
		return diag.Errorf("%s is compressed, and unpacks to more than the limit of %d GiB", a.name, maxUnpacked>>30).
			Tryf("the file as torch.export.save wrote it, which is not compressed and has no such limit")
	}
	return a.choose(models, compiled)
}

func (a *archive) choose(models []string, compiled bool) error {
	switch {
	case len(models) == 1:
		a.model = models[0]
	case len(models) > 1:
		return diag.Errorf("%s holds several programs: %s", a.name, strings.Join(models, ", ")).
			Tryf("save the one to export by itself, with torch.export.save")
	case compiled:
		return diag.Errorf("%s is an AOTInductor package", a.name).Detailf("it holds compiled code and no graph").
			Tryf("save the exported program itself, with torch.export.save")
	default:
		return diag.Errorf("%s holds no program", a.name).Detailf("torch.export.save leaves such a file behind when it fails").
			Tryf("save it again, and look for an error")
	}
	if a.entries["data/weights/"+a.model+".pt"] != nil {
		return a.tooOld()
	}
	if a.entries["byteorder"] == nil {
		return nil
	}
	order, err := a.text("byteorder")
	if err == nil && strings.TrimSpace(string(order)) != "little" {
		return diag.Errorf("%s was saved on a big-endian machine", a.name).Tryf("save it on a little-endian one")
	}
	return err
}

// entry finds an entry, and checks that the file can hold what its header claims.
func (a *archive) entry(name string) (*zip.File, error) {
	f := a.entries[name]
	switch {
	case f == nil:
		return nil, a.damaged("it has no entry %s", name)
	case f.Method != zip.Store && f.Method != zip.Deflate, f.Flags&1 != 0:
		return nil, diag.Errorf("%s is encrypted, or compressed by a method other than deflate", a.name).
			Tryf("the file as torch.export.save wrote it")
	case f.CompressedSize64 > uint64(a.size), f.UncompressedSize64/maxDeflateRatio > f.CompressedSize64,
		f.Method == zip.Store && f.UncompressedSize64 != f.CompressedSize64:
		return nil, a.damaged("the size of its entry %s is wrong", name)
	}
	return f, nil
}

// text reads an entry whole.
func (a *archive) text(name string) ([]byte, error) {
	f, err := a.entry(name)
	if err != nil {
		return nil, err
	}
	if f.UncompressedSize64 > maxText {
		return nil, diag.Errorf("%s in %s is larger than the limit of %d GiB", name, a.name, maxText>>30)
	}
	data, err := readWhole(f)
	if err != nil {
		return nil, a.damaged("%s: %v", name, err)
	}
	return data, nil
}

func readWhole(f *zip.File) ([]byte, error) {
	r, err := f.Open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	data := make([]byte, f.UncompressedSize64)
	// PyTorch's writer can be told to compute no checksums, and then records zero.
	if _, err = io.ReadFull(r, data); err == nil && f.CRC32 != 0 {
		_, err = io.Copy(io.Discard, r) // the checksum is compared at the end
	}
	return data, err
}

// locateWeights is locate for an entry that must match its checksum. It reads or unpacks an entry once.
func (a *archive) locateWeights(f *zip.File) (place, error) {
	if known, ok := a.places[f]; ok {
		return known, nil
	}
	at, err := a.locate(f)
	if err != nil {
		return place{}, err
	}
	if f.Method == zip.Store && f.CRC32 != 0 { // unpacking has checked any other
		entry := &checkedEntry{File: a.file, archive: a, header: f, start: at.offset}
		at.file, a.checked = entry, append(a.checked, entry)
	}
	a.places[f] = at
	return at, nil
}

// locate tells where the bytes of an entry are, after unpacking them if need be.
func (a *archive) locate(f *zip.File) (place, error) {
	if f.Method != zip.Store {
		return a.unpack(f)
	}
	offset, err := f.DataOffset()
	if err != nil || offset > a.size-int64(f.UncompressedSize64) {
		return place{}, a.damaged("its entry %s is not where the table of contents says", f.Name)
	}
	return place{a.file, offset}, nil
}

func (a *archive) unpack(f *zip.File) (place, error) {
	if a.unpacked == nil {
		file, err := os.CreateTemp("", "opdock-*")
		if err != nil {
			return place{}, fmt.Errorf("cannot unpack %s: %w", a.name, err)
		}
		a.unpacked = file
		if err := os.Remove(file.Name()); err != nil {
			return place{}, fmt.Errorf("cannot unpack %s: %w", a.name, err)
		}
	}
	r, err := f.Open()
	if err != nil {
		return place{}, a.damaged("%s: %v", f.Name, err)
	}
	defer func() { _ = r.Close() }()
	n, err := io.Copy(a.unpacked, r)
	at := place{a.unpacked, a.unpackedSize}
	if a.unpackedSize += n; errors.Is(err, zip.ErrChecksum) {
		return place{}, a.damaged("the weights in %s do not match their checksum", f.Name)
	} else if err != nil {
		return place{}, fmt.Errorf("cannot unpack %s in %s: %w", f.Name, a.name, err)
	}
	return at, nil
}
