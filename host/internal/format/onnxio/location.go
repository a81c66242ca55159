package onnxio

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

var errOutside = errors.New("it is outside the model's folder")

// find returns the file that a model at this path means by an external data location.
// With errOutside, the path is that to which a link leads, if one does.
func find(model, location string) (path string, info os.FileInfo, err error) {
	if !filepath.IsLocal(location) {
		return "", nil, errOutside
	}
	folder, _ := filepath.Split(model) // Dir would clean away a ".." that follows a link
	if filepath.Base(location) == location {
		if info, err = os.Lstat(folder + location); err != nil || info.Mode()&fs.ModeSymlink == 0 {
			return folder + location, info, err
		}
	}
	if path, err = resolve(folder + location); err != nil {
		return "", nil, err
	}
	if !beside(model, path) {
		return path, nil, errOutside
	}
	info, err = os.Stat(path)
	return path, info, err
}

func resolve(path string) (string, error) {
	if !filepath.IsAbs(path) {
		here, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = here + string(filepath.Separator) + path
	}
	return filepath.EvalSymlinks(path)
}

// beside reports whether a resolved path lies in a model's folder or, if the model is a link as in a
// Hugging Face cache, in the folder of the file that it links to.
func beside(model, path string) bool {
	if folder, _ := filepath.Split(model); within(folder+".", path) {
		return true
	}
	target, err := resolve(model)
	return err == nil && within(filepath.Dir(target), path)
}

// within reports whether a resolved path lies in a folder, at any depth.
func within(folder, path string) bool {
	folder, err := resolve(folder)
	if err != nil {
		return false
	}
	relative, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(relative)
}
