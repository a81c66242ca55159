package pt2

import (
	"archive/zip"
	"cmp"
	"context"
	"hash/crc32"
	"os"
	"slices"
	"sync"

	"github.com/opdock/opdock/host/internal/format/crc"
)

const (
	// minPiece is the shortest read whose checksum is kept, unless it is a whole entry. Shorter ones would take
	// more memory to remember than time to read again.
	minPiece = 512
	gapStep  = 256 << 10

	ieee crc.Generator = crc32.IEEE
)

// checkedEntry is the archive's file, as the weights in one entry read it. It takes the checksum of each piece that
// is read, in whatever order, and joins those into the entry's. So checking costs no second pass over the weights:
// only the bytes that nothing else has read are read for it.
type checkedEntry struct {
	*os.File
	archive *archive
	header  *zip.File
	start   int64

	mutex    sync.Mutex
	pieces   []piece
	covered  int64
	verified bool
}

// piece is a range of the file with its CRC-32.
type piece struct {
	offset, size int64
	sum          uint32
}

// ReadAt fails when it completes an entry that is damaged.
func (e *checkedEntry) ReadAt(p []byte, offset int64) (int, error) {
	n, err := e.File.ReadAt(p, offset)
	size := int64(e.header.UncompressedSize64)
	if err != nil || int64(n) < min(minPiece, size) {
		return n, err
	}
	read := piece{offset, int64(n), crc32.ChecksumIEEE(p)}
	e.mutex.Lock()
	if !e.verified {
		e.pieces, e.covered = append(e.pieces, read), e.covered+read.size
	}
	complete := e.covered >= size
	e.mutex.Unlock()
	if complete {
		if err := e.verify(context.Background()); err != nil {
			return 0, err
		}
	}
	return n, nil
}

func (e *checkedEntry) verify(ctx context.Context) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.verified {
		return nil
	}
	slices.SortFunc(e.pieces, func(a, b piece) int { return cmp.Compare(a.offset, b.offset) })
	end := piece{offset: e.start + int64(e.header.UncompressedSize64)}
	sum, at := uint32(0), e.start
	shifts := map[int64]uint32{} // most pieces have one of a few sizes
	var gap []byte
	for _, next := range append(e.pieces, end) {
		for at < next.offset {
			step := int(min(next.offset-at, gapStep))
			gap = slices.Grow(gap[:0], step)[:step]
			if _, err := e.File.ReadAt(gap, at); err != nil || ctx.Err() != nil {
				return cmp.Or[error](ctx.Err(), e.archive.damaged("%s: %v", e.header.Name, err))
			}
			sum, at = crc32.Update(sum, crc32.IEEETable, gap), at+int64(step)
		}
		if next.offset == at { // otherwise it overlaps the one before
			if shifts[next.size] == 0 {
				shifts[next.size] = ieee.Shift(next.size)
			}
			sum, at = ieee.Multiply(sum, shifts[next.size])^next.sum, at+next.size
		}
	}
	if sum != e.header.CRC32 {
		return e.archive.damaged("the weights in %s do not match their checksum", e.header.Name)
	}
	e.verified, e.pieces = true, nil
	return nil
}
