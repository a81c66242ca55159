package publish

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"io"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
)

// digestSize is the number of bytes of the digest that go in a data file's name.
const digestSize = 8

// digester passes writes on and digests them. The writing goroutine hashes each write with a fast hash,
// while its bytes are still in the cache. The digest is a hash of those hashes in the order of their offsets.
type digester struct {
	w      io.WriterAt
	mutex  sync.Mutex
	writes [][2]uint64 // offset and hash
}

func (d *digester) WriteAt(p []byte, offset int64) (int, error) {
	hash := xxhash.Sum64(p)
	d.mutex.Lock()
	d.writes = append(d.writes, [2]uint64{uint64(offset), hash})
	d.mutex.Unlock()
	return d.w.WriteAt(p, offset)
}

func (d *digester) digest() string {
	slices.SortFunc(d.writes, func(a, b [2]uint64) int { return slices.Compare(a[:], b[:]) })
	var all []byte
	for _, w := range d.writes {
		all = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(all, w[0]), w[1])
	}
	sum := sha256.Sum256(all)
	return hex.EncodeToString(sum[:digestSize])
}
