package weights

import (
	"context"
	"io"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/opdock/opdock/host/internal/progress"
)

const (
	// minChunk is small enough to still be in the cache when it is written.
	minChunk = 1 << 20
	maxChunk = 24 << 20
	// writers is fixed, not the number of processors, so that memory is bounded on any machine.
	// A file takes one write at a time, so more would gain little.
	writers = 3
)

// Placement says where in a file a tensor's bytes go.
type Placement struct {
	Tensor *Tensor
	Offset int64
}

// Write evaluates the tensors into w, a chunk at a time on several goroutines. The chunks depend only on
// the tensors. It fails if a file that they refer to has changed since they were made.
func Write(ctx context.Context, w io.WriterAt, placements []Placement) error {
	total := int64(0)
	for _, p := range placements {
		total += p.Tensor.Size()
	}
	stage := progress.Start(ctx, "writing weights", total)
	var mutex sync.Mutex
	rest, done := placements, int64(0)
	next := func() (p Placement, offset, size int64) {
		mutex.Lock()
		defer mutex.Unlock()
		for ; len(rest) > 0; rest, done = rest[1:], 0 {
			if p = rest[0]; done < p.Tensor.Size() {
				offset, size = done, min(p.Tensor.chunkSize(), p.Tensor.Size()-done)
				done += size
				break
			}
		}
		return p, offset, size
	}
	group, ctx := errgroup.WithContext(ctx)
	for range writers {
		group.Go(func() error {
			r := &reader{ctx: ctx}
			for ctx.Err() == nil {
				p, offset, size := next()
				if size == 0 {
					return nil
				}
				chunk := r.borrow(size)
				if err := r.read(p.Tensor, chunk, offset); err != nil {
					return err
				}
				if _, err := w.WriteAt(chunk, p.Offset+offset); err != nil {
					return err
				}
				r.release(chunk)
				stage.Add(size)
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return checkUnchanged(placements)
}

// chunkSize is how many bytes to evaluate at once. A transposition needs enough rows of the result
// for the reads along the source's rows to be long.
func (t *Tensor) chunkSize() int64 {
	size := int64(minChunk)
	if t.Count() == 0 || t.Packed() {
		return size
	}
	if !t.contiguous() {
		for _, a := range t.axes() {
			if a.from == t.width() {
				size = max(size, a.to*min(a.size, 2*runSize/t.width()))
			}
		}
		if row := t.axes()[0].to; size > maxChunk && row <= maxChunk {
			return maxChunk / row * row
		}
	}
	if c, ok := t.store.(*computed); ok {
		for _, o := range c.operands {
			size = max(size, o.chunkSize()/o.width()*t.width()/2)
		}
	}
	return min(size, maxChunk) / t.width() * t.width()
}

// Files calls visit with each file that t refers to, and the file's state when the reference was made.
func (t *Tensor) Files(visit func(*os.File, os.FileInfo)) {
	switch s := t.store.(type) {
	case *computed:
		for _, o := range s.operands {
			o.Files(visit)
		}
	case external:
		if f, ok := s.ReaderAt.(*os.File); ok && t.opened != nil {
			visit(f, t.opened)
		}
	}
}

// checkUnchanged catches a file that was saved again in place, which reads without error as a mix of two models.
func checkUnchanged(placements []Placement) (err error) {
	seen := map[*os.File]bool{}
	for _, p := range placements {
		p.Tensor.Files(func(f *os.File, before os.FileInfo) {
			if seen[f] {
				return
			}
			seen[f] = true
			if now, e := f.Stat(); e == nil && (now.Size() != before.Size() || !now.ModTime().Equal(before.ModTime())) {
				err = errChanged(f.Name(), "changed")
			}
		})
	}
	return err
}
