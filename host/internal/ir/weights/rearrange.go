package weights

import (
	"cmp"
	"slices"
	"unsafe"
)

// rearrange copies a box of elements between two layouts in memory.
func rearrange(dst, src []byte, box []axis, width int64) {
	axes := slices.DeleteFunc(slices.Clone(box), func(a axis) bool { return a.size == 1 })
	slices.SortFunc(axes, func(a, b axis) int { return cmp.Compare(b.to, a.to) })
	inner := axis{1, width, width}
	if last := len(axes) - 1; last >= 0 {
		inner, axes = axes[last], axes[:last]
	}
	if inner.from == width && inner.to == width {
		run := inner.size * width
		walk(axes, 0, 0, func(from, to int64) { copy(dst[to:to+run], src[from:from+run]) })
		return
	}
	across := slices.IndexFunc(axes, func(a axis) bool { return a.from == width })
	if across < 0 || inner.to != width {
		walk(axes, 0, 0, func(from, to int64) { copyLine(dst[to:], src[from:], inner, width) })
		return
	}
	rows := axes[across]
	walk(slices.Delete(axes, across, across+1), 0, 0, func(from, to int64) {
		transpose(dst[to:], src[from:], rows, inner, width)
	})
}

// copyLine copies the elements along one axis.
func copyLine(dst, src []byte, a axis, width int64) {
	if a.from == 0 && a.to == width {
		line := dst[:a.size*width]
		for filled := copy(line, src[:width]); filled < len(line); {
			filled += copy(line[filled:], line[:filled])
		}
		return
	}
	switch width {
	case 1:
		copyElements[[1]byte](dst, src, a)
	case 2:
		copyElements[[2]byte](dst, src, a)
	case 4:
		copyElements[[4]byte](dst, src, a)
	case 8:
		copyElements[[8]byte](dst, src, a)
	default:
		copyElements[[16]byte](dst, src, a)
	}
}

func copyElements[E any](dst, src []byte, a axis) {
	for i := range a.size {
		*(*E)(unsafe.Pointer(&dst[i*a.to])) = *(*E)(unsafe.Pointer(&src[i*a.from]))
	}
}

// transpose copies a plane whose rows axis is contiguous in the source, and whose columns axis is contiguous
// in the destination. It goes a band of columns at a time, so each cache line on either side is fetched once.
func transpose(dst, src []byte, rows, columns axis, width int64) {
	// The kernels check no bounds, so check the far corners here.
	_ = dst[(rows.size-1)*rows.to+columns.size*width-1]
	_ = src[(columns.size-1)*columns.from+rows.size*width-1]
	for first := int64(0); first < columns.size; first += bandSize / width {
		band := columns
		band.size = min(bandSize/width, columns.size-first)
		dst, src := dst[first*width:], src[first*columns.from:]
		row := int64(0)
		if (width == 2 || width == 4) && band.size%4 == 0 {
			for ; row+4 <= rows.size; row += 4 {
				to, from := unsafe.Pointer(&dst[row*rows.to]), unsafe.Pointer(&src[row*width])
				if width == 2 {
					transposeHalves(to, from, rows.to, band.from, band.size)
				} else {
					transposeWords(to, from, rows.to, band.from, band.size)
				}
			}
		}
		for ; row < rows.size; row++ {
			copyLine(dst[row*rows.to:], src[row*width:], band, width)
		}
	}
}

// at is the eight bytes at an offset from p. The kernels assume a little-endian processor.
func at(p unsafe.Pointer, offset int64) *uint64 { return (*uint64)(unsafe.Add(p, offset)) }

// zipWords transposes two pairs of 32-bit elements.
func zipWords(a, b uint64) (low, high uint64) {
	const mask = 1<<32 - 1
	return a&mask | b<<32, a>>32 | b&^mask
}

// zipHalves does the same to the 16-bit elements inside each 32 bits.
func zipHalves(a, b uint64) (even, odd uint64) {
	swap := (a>>16 ^ b) & 0x0000ffff0000ffff
	return a ^ swap<<16, b ^ swap
}

// transposeWords fills four rows with count 32-bit elements each. count is even.
func transposeWords(dst, src unsafe.Pointer, dstPitch, srcPitch, count int64) {
	for i := int64(0); i < count; i += 2 {
		from, to := unsafe.Add(src, i*srcPitch), unsafe.Add(dst, i*4)
		*at(to, 0), *at(to, dstPitch) = zipWords(*at(from, 0), *at(from, srcPitch))
		*at(to, 2*dstPitch), *at(to, 3*dstPitch) = zipWords(*at(from, 8), *at(from, srcPitch+8))
	}
}

// transposeHalves fills four rows with count 16-bit elements each. count is a multiple of four.
func transposeHalves(dst, src unsafe.Pointer, dstPitch, srcPitch, count int64) {
	for i := int64(0); i < count; i += 4 {
		from, to := unsafe.Add(src, i*srcPitch), unsafe.Add(dst, i*2)
		a, b := zipHalves(*at(from, 0), *at(from, srcPitch))
		c, d := zipHalves(*at(from, 2*srcPitch), *at(from, 3*srcPitch))
		*at(to, 0), *at(to, 2*dstPitch) = zipWords(a, c)
		*at(to, dstPitch), *at(to, 3*dstPitch) = zipWords(b, d)
	}
}
