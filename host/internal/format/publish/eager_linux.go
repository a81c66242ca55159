package publish

import (
	"os"

	"golang.org/x/sys/unix"
)

// startStoring is only a hint. A failure to store is reported by the final sync.
func startStoring(f *os.File, offset, size int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE)
}
