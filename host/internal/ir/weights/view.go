package weights

import "slices"

// The operations here and in arithmetic.go take valid arguments: axes in range and sizes that agree.
// None takes a packed tensor.

// Transpose returns t with axis perm[i] as axis i.
func (t *Tensor) Transpose(perm []int64) *Tensor {
	// The parts of a join are transposed instead. Reading it out of order would read each of them in scraps.
	if c, ok := t.store.(*computed); ok && c.joined != nil && slices.Equal(c.joined, t.dims) && t.offset == 0 && t.contiguous() {
		parts := make([]*Tensor, len(c.operands))
		for i, part := range c.operands {
			parts[i] = part.Transpose(perm)
		}
		return Concat(slices.Index(perm, int64(c.along)), parts)
	}
	v := *t
	v.dims, v.strides = make([]int64, len(perm)), make([]int64, len(perm))
	for i, p := range perm {
		v.dims[i], v.strides[i] = t.dims[p], t.strides[p]
	}
	return &v
}

// Reshape returns t's elements, in row-major order, under other dims.
func (t *Tensor) Reshape(dims []int64) *Tensor {
	v := *t
	v.dims, v.strides = slices.Clone(dims), rowMajor(dims)
	if t.Count() == 0 || t.contiguous() {
		return &v
	}
	// The result is still a view if each new axis lies within one run of evenly spaced elements.
	axes := t.axes()
	for i, size := range slices.Backward(dims) {
		if size == 1 {
			continue
		}
		a := &axes[len(axes)-1]
		if a.size%size != 0 {
			return over(t.flattened(), t.typ, dims, t.cost+1)
		}
		v.strides[i] = a.from / t.width()
		if a.size, a.from = a.size/size, a.from*size; a.size == 1 {
			axes = axes[:len(axes)-1]
		}
	}
	return &v
}

// flattened returns the storage that holds t's elements in row-major order.
func (t *Tensor) flattened() *computed {
	return &computed{size: t.Size(), operands: []*Tensor{t}, fill: func(r *reader, dst []byte, offset int64) error {
		return r.read(t, dst, offset)
	}}
}

// Slice returns count indices of an axis, a step apart from start on. The step may be negative.
func (t *Tensor) Slice(axis int, start, count, step int64) *Tensor {
	if step < 0 && count > 1 {
		indices := make([]int64, count)
		for i := range indices {
			indices[i] = start + int64(i)*step
		}
		return t.Gather(axis, indices)
	}
	v := *t
	v.dims, v.strides = slices.Clone(t.dims), slices.Clone(t.strides)
	v.dims[axis] = count
	if count > 0 {
		v.offset += start * t.strides[axis] * t.width()
	}
	if count > 1 {
		v.strides[axis] *= step
	}
	return &v
}

// Broadcast returns t repeated to fill dims.
func (t *Tensor) Broadcast(dims []int64) *Tensor {
	v := *t
	v.dims, v.strides = slices.Clone(dims), make([]int64, len(dims))
	for i, size := range t.dims {
		if size != 1 {
			v.strides[len(dims)-len(t.dims)+i] = t.strides[i]
		}
	}
	return &v
}

// Gather returns the given indices of an axis. None is negative.
func (t *Tensor) Gather(axis int, indices []int64) *Tensor {
	dims := slices.Clone(t.dims)
	dims[axis] = int64(len(indices))
	item, flat := product(dims[axis+1:])*t.width(), t.flattened()
	return compute(t.typ, dims, []*Tensor{t}, func(r *reader, dst []byte, offset int64) error {
		source, err := r.randomAccess(flat)
		for len(dst) > 0 && err == nil {
			n, within := offset/item, offset%item
			size := min(int64(len(dst)), item-within)
			err = source.read(r, dst[:size], (n/dims[axis]*t.dims[axis]+indices[n%dims[axis]])*item+within)
			dst, offset = dst[size:], offset+size
		}
		return err
	})
}

// Concat joins tensors of one type along an axis.
func Concat(along int, parts []*Tensor) *Tensor {
	dims := slices.Clone(parts[0].dims)
	item := product(dims[along+1:]) * parts[0].width()
	dims[along] = 0
	for _, p := range parts {
		dims[along] += p.dims[along]
	}
	row := dims[along] * item
	whole := compute(parts[0].typ, dims, parts, func(r *reader, dst []byte, offset int64) error {
		start := int64(0)
		for _, p := range parts {
			// Each row of the result holds a run of p. The runs in dst are adjacent in p, so one read gets them.
			run := p.dims[along] * item
			before := func(at int64) int64 { return at/row*run + min(max(at%row-start, 0), run) }
			first, end := before(offset), before(offset+int64(len(dst)))
			block := r.borrow(end - first)
			if err := r.read(p, block, first); err != nil {
				return err
			}
			for at := first; at < end; {
				size := min(run-at%run, end-at)
				copy(dst[at/run*row+start+at%run-offset:], block[at-first:][:size])
				at += size
			}
			r.release(block)
			start += run
		}
		return nil
	})
	c := whole.store.(*computed)
	c.joined, c.along = dims, along
	return whole
}
