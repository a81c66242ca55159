package weights

import (
	"context"
	"io"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/opdock/opdock/host/internal/app/progress"
	"github.com/opdock/opdock/host/internal/ir/diag"
)

const (
	// minChunk is small enough to still be in the cache when it is written.
	minChunk = 1 << 20
	maxChunk = 48 << 20
	// writers is fixed, not the number of processors, so that memory is bounded on any machine.
	// A file takes one write at a time, so more would gain little.
	writers = 2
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
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan chunk, 64)
	group.Go(func() (err error) {
		defer diag.Recover(&err)
		defer close(queue)
		for _, p := range placements {
			for c := range p.chunks {
				select {
				case queue <- c:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
		}
		return nil
	})
	for range writers {
		group.Go(func() (err error) {
			defer diag.Recover(&err)
			r := &reader{ctx: ctx}
			for c := range queue {
				if err := c.write(r, w); err != nil {
					return err
				}
				stage.Add(c.rows * c.size)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return checkUnchanged(placements)
}

// chunk is rows*size bytes of a tensor, from an offset on. Its rows go to a place in the file, a pitch apart.
type chunk struct {
	tensor             *Tensor
	offset, size, rows int64
	place, pitch       int64
}

func (c chunk) write(r *reader, w io.WriterAt) error {
	data := r.borrow(c.rows * c.size)
	defer r.release(data)
	err := r.cancelled()
	if err == nil {
		err = r.read(c.tensor, data, c.offset)
	}
	for row := int64(0); row < c.rows && err == nil; row++ {
		_, err = w.WriteAt(data[row*c.size:][:c.size], c.place+row*c.pitch)
	}
	return err
}

// chunks cuts a tensor into ranges of bytes. Where so few rows of a transposed matrix fit in a chunk
// that its reads would be short, as with a vocabulary's worth of columns, it cuts tiles instead.
func (p Placement) chunks(yield func(chunk) bool) {
	t := p.Tensor
	if t.Size() > maxChunk && len(t.dims) == 2 && t.strides[0] == 1 && t.dims[1] > maxChunk/runSize && t.dims[0]*t.width() > bandSize {
		pitch, tall := t.dims[1]*t.width(), 2*runSize/t.width()
		for top := int64(0); top < t.dims[0]; top += tall {
			rows := min(tall, t.dims[0]-top)
			wide := maxChunk / t.width() / rows
			for left := int64(0); left < t.dims[1]; left += wide {
				tile := t.Slice(0, top, rows, 1).Slice(1, left, min(wide, t.dims[1]-left), 1)
				if !yield(chunk{tile, 0, tile.Size() / rows, rows, p.Offset + top*pitch + left*t.width(), pitch}) {
					return
				}
			}
		}
		return
	}
	for offset, size := int64(0), t.chunkSize(); offset < t.Size(); offset += size {
		if !yield(chunk{t, offset, min(size, t.Size()-offset), 1, p.Offset + offset, 0}) {
			return
		}
	}
}

// chunkSize is how many bytes to evaluate at once. A transposition needs enough rows of the result
// for the reads along the source's rows to be long.
func (t *Tensor) chunkSize() int64 {
	size := int64(minChunk)
	if c, ok := t.store.(*computed); ok && t.Packed() {
		return max(size, c.operands[0].chunkSize()/2)
	} else if t.Count() == 0 || t.Packed() {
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

// files calls visit with each file that t refers to, and the file's state when the reference was made.
func (t *Tensor) files(visit func(File, os.FileInfo)) {
	switch s := t.store.(type) {
	case *computed:
		for _, o := range s.operands {
			o.files(visit)
		}
	case external:
		if t.opened != nil {
			visit(s.File, t.opened)
		}
	}
}

// checkUnchanged catches a file that was saved again in place, which reads without error as a mix of two models.
func checkUnchanged(placements []Placement) (err error) {
	seen := map[File]bool{}
	for _, p := range placements {
		p.Tensor.files(func(f File, before os.FileInfo) {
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
