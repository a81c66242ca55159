//go:build !linux

package publish

import "os"

func startStoring(*os.File, int64, int64) {}
