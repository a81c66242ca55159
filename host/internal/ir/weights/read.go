package weights

import (
	"cmp"
	"context"
	"math/bits"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
)

const (
	// blockSize bounds the bytes that are rearranged at once, so that they stay in the processor's cache.
	blockSize = 384 << 10
	// runSize is the length of a read at which the system call costs about as much as the copy.
	runSize = 2 << 10
	// bandSize is the least that a transposition writes to one row before it moves to the next.
	bandSize  = 256
	cacheLine = 64
	// keptSize bounds the computed storage that is evaluated whole when it is read out of order.
	keptSize = 16 << 20
)

func errChanged(name, how string) error {
	return diag.Errorf("%s %s while its weights were being read", name, how).
		Tryf("run the command again once the file is completely written")
}

// reader evaluates tensors for one goroutine. The zero reader is ready to use.
type reader struct {
	ctx   context.Context // nil if the work cannot be cancelled
	spare [][]byte
	kept  map[storage]*memory
}

// borrow returns a buffer to hand back with release, last borrowed first.
func (r *reader) borrow(size int64) []byte {
	if last := len(r.spare) - 1; last >= 0 {
		buffer := r.spare[last]
		r.spare = r.spare[:last]
		if int64(cap(buffer)) >= size {
			return buffer[:size]
		}
	}
	// Rounding up keeps a run of growing tensors from allocating once each.
	return make([]byte, size, min(1<<bits.Len64(uint64(max(size, 1)-1)), max(size, maxChunk)))
}

func (r *reader) release(buffer []byte) { r.spare = append(r.spare, buffer) }

func (r *reader) cancelled() error {
	if r.ctx == nil {
		return nil
	}
	return r.ctx.Err()
}

// axis is one axis of a box of elements, with its steps in bytes in the source and the destination.
type axis struct{ size, from, to int64 }

// read fills dst with t's row-major bytes from a byte offset on.
func (r *reader) read(t *Tensor, dst []byte, offset int64) error {
	if len(dst) == 0 {
		return nil
	}
	if t.Packed() || t.contiguous() {
		return t.store.read(r, dst, t.offset+offset)
	}
	store, err := r.randomAccess(t.store)
	if err != nil {
		return err
	}
	return r.readRange(store, dst, t.offset, offset, t.axes(), t.width())
}

// axes describes t, outermost first, with neighbours that step as one merged.
func (t *Tensor) axes() []axis {
	var axes []axis
	step := t.width()
	for i, size := range slices.Backward(t.dims) {
		from := t.strides[i] * t.width()
		if last := len(axes) - 1; last >= 0 && axes[last].from*axes[last].size == from {
			axes[last].size *= size
		} else if size != 1 {
			axes = append(axes, axis{size, from, step})
		}
		step *= size
	}
	slices.Reverse(axes)
	return axes
}

// randomAccess returns s in a form that is cheap to read in small pieces, if memory allows.
func (r *reader) randomAccess(s storage) (storage, error) {
	c, ok := s.(*computed)
	if !ok || c.size > keptSize {
		return s, nil
	}
	if m := r.kept[s]; m != nil {
		return m, nil
	}
	m := &memory{make([]byte, c.size)}
	if err := c.read(r, m.data, 0); err != nil {
		return nil, err
	}
	total := c.size
	for _, other := range r.kept {
		total += int64(len(other.data))
	}
	if r.kept == nil || total > 2*keptSize {
		r.kept = map[storage]*memory{}
	}
	r.kept[s] = m
	return m, nil
}

// readRange cuts a range of row-major bytes into boxes: part of a row, whole rows, and part of a row.
func (r *reader) readRange(s storage, dst []byte, base, offset int64, axes []axis, width int64) error {
	outer := axes[0]
	for len(dst) > 0 {
		row, within := offset/outer.to, offset%outer.to
		var err error
		size := int64(len(dst))
		if within == 0 && size >= outer.to {
			size -= size % outer.to
			box := slices.Clone(axes)
			box[0].size = size / outer.to
			err = r.readBox(s, dst, base+row*outer.from, box, width)
		} else {
			size = min(size, outer.to-within)
			err = r.readRange(s, dst[:size], base+row*outer.from, within, axes[1:], width)
		}
		if err != nil {
			return err
		}
		dst, offset = dst[size:], offset+size
	}
	return nil
}

// readBox reads a box in the source's order, a block at a time, and puts each block in the destination's order.
func (r *reader) readBox(s storage, dst []byte, base int64, box []axis, width int64) error {
	if m, ok := s.(*memory); ok {
		rearrange(dst, m.data[base:], box, width)
		return nil
	}
	slices.SortStableFunc(box, func(a, b axis) int { return cmp.Compare(a.from, b.from) })
	staged, inner, run, total := stage(box, width)
	if total > blockSize {
		return r.readHalves(s, dst, base, box, width)
	}
	block := r.borrow(total)
	defer r.release(block)
	runs := slices.Clone(box[inner:])
	for i := range runs {
		runs[i].to = staged[inner+i].from
	}
	slices.Reverse(runs)
	err := r.cancelled()
	walk(runs, base, 0, func(from, to int64) {
		if err == nil {
			err = s.read(r, block[to:to+run], from)
		}
	})
	if err == nil {
		rearrange(dst, block, staged, width)
	}
	return err
}

// stage lays out a box, sorted by source step, in a block of total bytes. The first inner axes are
// covered by one read of run bytes, gaps included.
func stage(box []axis, width int64) (staged []axis, inner int, run, total int64) {
	run = width
	for ; inner < len(box); inner++ {
		a := box[inner]
		// Long runs are read one by one, since rows a power of two apart would evict each other from the cache.
		if a.size > 1 && (a.from > run+runSize || run >= runSize && a.to == width) {
			break
		}
		run += (a.size - 1) * a.from
	}
	staged, total = slices.Clone(box), run
	if run >= 4*cacheLine {
		total = ((run+cacheLine-1)/cacheLine | 1) * cacheLine
	}
	for i := inner; i < len(box); i++ {
		staged[i].from = total
		total *= box[i].size
	}
	return staged, inner, run, total
}

// readHalves splits the axis that strides furthest through the source, short of making the writes narrow.
func (r *reader) readHalves(s storage, dst []byte, base int64, box []axis, width int64) error {
	split := -1
	for i, a := range box {
		narrow := a.to == width && a.size*width <= bandSize
		if a.size > 1 && a.from > 0 && (split < 0 || !narrow) {
			split = i
		}
	}
	a := box[split]
	half := a.size / 2
	if unit := bandSize / width; a.size > unit {
		half = (half + unit - 1) / unit * unit
	}
	first, second := slices.Clone(box), box
	first[split].size, second[split].size = half, a.size-half
	if err := r.readBox(s, dst, base, first, width); err != nil {
		return err
	}
	return r.readBox(s, dst[half*a.to:], base+half*a.from, second, width)
}

// walk visits the source and destination offset of each index of the axes, the last fastest.
func walk(axes []axis, from, to int64, visit func(from, to int64)) {
	if len(axes) == 0 {
		visit(from, to)
		return
	}
	for i := range axes[0].size {
		walk(axes[1:], from+i*axes[0].from, to+i*axes[0].to, visit)
	}
}
