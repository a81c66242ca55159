package publish

import "os"

// eagerSize is the size of the smallest write for which starting writeback is worth a system call.
const eagerSize = 256 << 10

// eager is a file that starts to store large writes at once, so that the disk works while the
// processor does and the final sync has little left to wait for.
type eager struct{ file *os.File }

func (e eager) WriteAt(p []byte, offset int64) (int, error) {
	n, err := e.file.WriteAt(p, offset)
	if n >= eagerSize {
		startStoring(e.file, offset, int64(n))
	}
	return n, err
}
