package publish

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"io"
	"sync"

	"github.com/opdock/opdock/host/internal/format/crc"
)

// digestSize is the number of bytes of the digest that go in a data file's name.
const digestSize = 8

// Processors compute both of these checksums fast, and together they have 64 bits.
var polynomials = [...]crc.Generator{crc32.IEEE, crc32.Castagnoli}

// digester passes writes on and digests them, while their bytes are still in the cache. A CRC is linear, so that of the
// file is the sum of those of its parts. The digest thus depends on the content, and not on how it was cut into writes.
type digester struct {
	w     io.WriterAt
	mutex sync.Mutex
	// sums are those of the file up to end, with zeros where nothing is written yet.
	sums [len(polynomials)]uint32
	end  int64
}

func (d *digester) WriteAt(p []byte, offset int64) (int, error) {
	var sums [len(polynomials)]uint32
	for i, polynomial := range polynomials {
		sums[i] = ^crc32.Update(^uint32(0), crc32.MakeTable(uint32(polynomial)), p) // without the inversions, which are not linear
	}
	own := offset + int64(len(p))
	d.mutex.Lock()
	end := max(d.end, own)
	for i, polynomial := range polynomials {
		d.sums[i] = polynomial.Multiply(d.sums[i], polynomial.Shift(end-d.end)) ^ polynomial.Multiply(sums[i], polynomial.Shift(end-own))
	}
	d.end = end
	d.mutex.Unlock()
	return d.w.WriteAt(p, offset)
}

func (d *digester) digest() string {
	sum := sha256.Sum256(fmt.Append(nil, d.sums, d.end))
	return hex.EncodeToString(sum[:digestSize])
}
