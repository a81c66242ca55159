package weights

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/x448/float16"
	"golang.org/x/sync/errgroup"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
)

const (
	// bandCount is about how many elements of a matrix one goroutine searches at once.
	bandCount = 1 << 20
	// groupSize is about how many channels are surveyed together.
	groupSize = 192
	// searchers is fixed, so that memory is bounded on any machine.
	searchers = 4
	// keptBlocks bounds the blocks of earlier matrices whose search is remembered. A matrix's parts lie close together
	// in a file, so each is mostly searched once.
	keptBlocks = 8 << 20
)

// Quantized is a matrix as integers. Levels has its dims, with the blocks' axis padded to whole blocks.
// Scales and Zeros have one element for each block, and Factors one for each position of the axis.
type Quantized struct {
	Levels, Scales, Zeros, Factors *Tensor

	Grid
	name string
	// byChannel is the matrix with the blocks' axis last. Both are float32.
	matrix, byChannel *Tensor
	// channels is how many runs of blocks there are, length how long each is, and blocks how many it has.
	channels, length, blocks int64
	owner                    *Narrower

	mutex               sync.Mutex
	gains, ratios       []float64
	factors, importance []float32
	loss                *loss
}

// fitted holds what a search found, by channel and then by block. The scales are the bits of Grid.halfType.
type fitted struct {
	of     *Quantized
	scales []uint16
	zeros  []uint8
}

// Quantize returns a matrix of floats, which is not empty, as integers. Equal matrices share a result.
func (n *Narrower) Quantize(name string, matrix *Tensor, g Grid) *Quantized {
	key := quantization{matrix.Key(), g}
	if q := n.quantized[key]; q != nil {
		return q
	}
	q := &Quantized{Grid: g, name: name, matrix: asFloat32(matrix), channels: matrix.dims[1-g.Axis], length: matrix.dims[g.Axis], owner: n}
	q.blocks, q.loss = (q.length+g.Block-1)/g.Block, n.track(name, g.Bits, false)
	q.byChannel = asFloat32(matrix.Transpose([]int64{int64(1 - g.Axis), int64(g.Axis)}))
	padded := slices.Clone(matrix.dims)
	padded[g.Axis] = q.blocks * g.Block
	q.Levels = compute(g.Levels, padded, []*Tensor{q.matrix}, q.fillLevels)
	q.Zeros = q.perBlock(g.Levels, func(f *fitted, dst []byte, first int64) {
		for i := range dst {
			dst[i] = f.zeros[first+int64(i)] - q.origin()
		}
	})
	q.Scales = q.perBlock(g.halfType(), func(f *fitted, dst []byte, first int64) { copy(elements[uint16](dst), f.scales[first:]) })
	if g.Scales != g.halfType() {
		q.Scales = Map(element.Same, g.Scales, q.Scales.dims, q.Scales)
	}
	q.Factors = compute(dtype.Float32, []int64{q.length}, nil, func(r *reader, dst []byte, offset int64) error {
		q.mutex.Lock()
		defer q.mutex.Unlock()
		err := q.survey(r)
		if err == nil {
			copy(elements[float32](dst), q.factors[offset/4:])
		}
		return err
	})
	n.quantized[key] = q
	return q
}

func asFloat32(t *Tensor) *Tensor {
	if t.typ == dtype.Float32 {
		return t
	}
	return Map(element.Same, dtype.Float32, t.dims, t)
}

// Weigh says that the matrix meets an input which is scaled by these gains, one for each position of the blocks' axis.
// It has no effect once a level, a scale or a zero has been read.
func (q *Quantized) Weigh(gains *Tensor) error {
	data, err := asFloat32(gains).Bytes()
	if err != nil {
		return err
	}
	if q.gains == nil {
		q.gains = make([]float64, q.length)
	}
	for i, gain := range elements[float32](data) {
		q.gains[i] += float64(gain) * float64(gain)
	}
	return nil
}

// origin is the level that is stored as 0.
func (q *Quantized) origin() uint8 {
	if q.Grid.Levels == dtype.Int8 {
		return 1 << (q.Bits - 1)
	}
	return 0
}

func (q *Quantized) perBlock(t dtype.Type, fill func(f *fitted, dst []byte, first int64)) *Tensor {
	tensor := compute(t, []int64{q.channels, q.blocks}, nil, func(r *reader, dst []byte, offset int64) error {
		f, err := q.search(r)
		if err == nil {
			fill(f, dst, offset/int64(t.Bits()/8))
		}
		return err
	})
	if q.Axis == 0 {
		return tensor.Transpose([]int64{1, 0})
	}
	return tensor
}

func (q *Quantized) decode(scale uint16) float32 {
	if q.Grid.Scales == dtype.Float16 {
		return float16.Frombits(scale).Float32()
	}
	return math.Float32frombits(uint32(scale) << 16)
}

func (q *Quantized) encode(scale float32) uint16 {
	if q.Grid.Scales == dtype.Float16 {
		return float16.Fromfloat32(scale).Bits()
	}
	return uint16(math.Float32bits(scale) >> 16)
}

func (q *Quantized) fillLevels(r *reader, dst []byte, offset int64) error {
	f, err := q.search(r)
	if err != nil {
		return err
	}
	rows, columns, pitch := q.matrix.dims[0], q.matrix.dims[1], q.Levels.dims[1]
	// unpadded counts the elements of the matrix that come before a level.
	unpadded := func(at int64) int64 { return min(at/pitch*columns+min(at%pitch, columns), rows*columns) }
	top, origin := int32(1)<<q.Bits-1, q.origin()
	for part := range slices.Chunk(dst, maxChunk/12) {
		first := unpadded(offset)
		block := r.borrow(4 * (unpadded(offset+int64(len(part))) - first))
		if err := r.read(q.matrix, block, 4*first); err != nil {
			return err
		}
		x := elements[float32](block)
		for len(part) > 0 {
			// A run shares one scale. Where blocks go down the columns, it is one element.
			row, column := offset/pitch, offset%pitch
			position, at, runs, run := row, column*q.blocks+row/q.Block, min(int64(len(part)), pitch-column), int64(1)
			if q.Axis == 1 {
				position, at, runs, run = column, row*q.blocks+column/q.Block, 1, min(int64(len(part)), q.Block-column%q.Block)
			}
			for range runs {
				inverse, zero := 1/q.decode(f.scales[at]), float32(f.zeros[at])+0.5
				for i := range run {
					var v float32
					if row < rows && column+i < columns {
						v, x = x[0]/q.factors[position+i], x[1:]
					}
					part[i] = uint8(level(v, inverse, zero, top)) - origin
				}
				part, offset, at = part[run:], offset+run, at+q.blocks
			}
		}
		r.release(block)
	}
	return nil
}

// search returns the scales and zeros of all the blocks.
func (q *Quantized) search(r *reader) (*fitted, error) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if f := q.owner.recall(q); f != nil {
		return f, nil
	}
	if err := q.survey(r); err != nil {
		return nil, err
	} else if q.importance == nil {
		q.importance = q.importances(q.ratios, q.gains, q.factors)
	}
	f := &fitted{q, make([]uint16, q.channels*q.blocks), make([]uint8, q.channels*q.blocks)}
	top := int32(1)<<q.Bits - 1
	err := q.eachBand(r, searchers, func(channel int64, band []float32) error {
		var sums squares
		at := channel * q.blocks
		for run := range slices.Chunk(band, int(q.length)) {
			for i, factor := range q.factors {
				run[i] /= factor
			}
			for start := int64(0); start < q.length; start += q.Block {
				x := run[start:min(start+q.Block, q.length)]
				scale, zero := q.fit(x, q.importance[start:])
				f.scales[at], f.zeros[at] = q.encode(scale), uint8(zero)
				inverse, offset := 1/scale, float32(zero)+0.5
				for i, v := range x {
					factor := q.factors[start+int64(i)]
					sums.add(v*factor, float32(level(v, inverse, offset, top)-zero)*scale*factor)
				}
				at++
			}
		}
		q.loss.set(channel, sums)
		return nil
	})
	if err == nil {
		q.owner.remember(f)
	}
	return f, err
}

// survey checks that the elements are finite, and sets the ratios and the factors, once.
func (q *Quantized) survey(r *reader) error {
	if q.factors != nil {
		return nil
	}
	// A matrix may be several side by side, as a fused attention's is, so each group of channels is judged by itself.
	// Their ratios are joined by a mean of inverse cubes, in which the group with the smallest weights counts most.
	groups := max(q.channels/groupSize, 1)
	energies, inverses, seen, group := make([]float64, q.length), make([]float64, q.length), int64(0), int64(0)
	err := q.eachBand(r, 1, func(_ int64, band []float32) error {
		for run := range slices.Chunk(band, int(q.length)) {
			for i, v := range run {
				energies[i] += float64(v) * float64(v)
			}
			if seen++; seen < (group+1)*q.channels/groups {
				continue
			}
			if slices.ContainsFunc(energies, func(e float64) bool { return math.IsNaN(e) || math.IsInf(e, 0) }) {
				return diag.Errorf("cannot store the weight %s as integers", q.name).Detailf("it holds NaN or infinity").Tryf("--weights float16")
			}
			for i, ratio := range ratios(energies) {
				inverses[i] += 1 / (ratio * ratio * ratio)
			}
			clear(energies)
			group++
		}
		return nil
	})
	if err != nil {
		return err
	}
	for i, inverse := range inverses {
		energies[i] = 1 / math.Cbrt(inverse)
	}
	q.ratios = ratios(energies)
	q.factors = q.balance(q.ratios, q.channels)
	return nil
}

// eachBand calls visit with whole channels, from some channel on, on so many goroutines. One visits them in order.
func (q *Quantized) eachBand(r *reader, goroutines int64, visit func(channel int64, band []float32) error) error {
	tall := max(bandCount/q.length/4, min(256, 2*bandCount/q.length), 1) // a transposed matrix needs tall bands for long reads
	var group errgroup.Group
	for first := range min(goroutines, (q.channels+tall-1)/tall) {
		group.Go(func() (err error) {
			defer diag.Recover(&err)
			own, block := &reader{ctx: r.ctx}, make([]byte, 4*min(tall, q.channels)*q.length)
			for channel := first * tall; channel < q.channels && err == nil; channel += goroutines * tall {
				band := block[:4*min(tall, q.channels-channel)*q.length]
				if err = cmp.Or(own.cancelled(), own.read(q.byChannel, band, 4*channel*q.length)); err == nil {
					err = visit(channel, elements[float32](band))
				}
			}
			return err
		})
	}
	return group.Wait()
}
