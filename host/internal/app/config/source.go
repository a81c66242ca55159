package config

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/target"
)

// Source is what the flags say. An empty field defers to the environment, and that to the file.
type Source struct {
	File       string
	PluginDirs []string
	Socket     string
	LogLevel   string
	LogFormat  string
}

// Path is the configuration file, or "" if there is none. No file is ever found implicitly.
func (s Source) Path() string { return cmp.Or(s.File, os.Getenv("OPDOCK_CONFIG")) }

// Daemon is the socket of the daemon that is to run a job, or "" if the command runs it itself.
func (s Source) Daemon() string { return cmp.Or(s.Socket, os.Getenv("OPDOCK_SOCKET")) }

// EnvOpset is the default opset that the environment gives, or 0.
func EnvOpset() (int, error) {
	text := os.Getenv("OPDOCK_OPSET")
	if text == "" {
		return 0, nil
	}
	opset, err := strconv.Atoi(text)
	if err != nil {
		return 0, diag.Errorf("OPDOCK_OPSET is %q, which is not a number", text)
	}
	if problem := target.CheckOpset(opset); problem != "" {
		return 0, diag.Errorf("OPDOCK_OPSET %s", problem)
	}
	return opset, nil
}

// Load reads the file, if there is one, and applies the environment and the flags.
func (s Source) Load() (*Config, error) {
	c := Default()
	if path := s.Path(); path != "" {
		if err := c.read(path); err != nil {
			return nil, err
		}
	}
	opset, err := EnvOpset()
	if err != nil {
		return nil, err
	}
	c.DefaultOpset = cmp.Or(opset, c.DefaultOpset)
	c.Socket = cmp.Or(s.Daemon(), c.Socket)
	c.Log.Level = cmp.Or(s.LogLevel, os.Getenv("OPDOCK_LOG_LEVEL"), c.Log.Level)
	c.Log.Format = cmp.Or(s.LogFormat, os.Getenv("OPDOCK_LOG_FORMAT"), c.Log.Format)
	if problem := checkChoice(c.Log.Level, logLevels); problem != "" {
		return nil, diag.Errorf("the log level %s", problem)
	}
	if problem := checkChoice(c.Log.Format, logFormats); problem != "" {
		return nil, diag.Errorf("the log format %s", problem)
	}

	dirs := s.PluginDirs
	if len(dirs) == 0 {
		// An empty element, as in "$UNSET:dir", must not come to mean the working folder.
		dirs = slices.DeleteFunc(filepath.SplitList(os.Getenv("OPDOCK_PLUGIN_DIR")), func(dir string) bool { return dir == "" })
	}
	if len(dirs) > 0 {
		c.PluginDirs = make([]string, len(dirs))
	}
	for i, dir := range dirs {
		if dir == "" {
			return nil, diag.Errorf("--plugin-dir is empty").Tryf("--plugin-dir . for the working folder")
		}
		if c.PluginDirs[i], err = Absolute(dir); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Absolute makes a path independent of the working folder.
// Unlike filepath.Abs it keeps its meaning when ".." follows a symbolic link.
func Absolute(path string) (string, error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	dir, err := os.Getwd()
	return under(dir, path), err
}

func under(dir, path string) string {
	if joined := strings.TrimSuffix(dir, "/") + "/" + path; strings.Contains(joined+"/", "/../") {
		return joined
	}
	return filepath.Join(dir, path)
}
