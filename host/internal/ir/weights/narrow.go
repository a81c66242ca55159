package weights

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/x448/float16"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/dtype"
)

// Narrower stores the weights of one model in fewer bits, and measures what that loses as they are evaluated.
// One goroutine makes its tensors, and then any may read them.
type Narrower struct {
	quantized map[quantization]*Quantized
	losses    []*loss

	mutex sync.Mutex
	// recent holds the last searches, the newest last.
	recent []*fitted
}

type quantization struct {
	Key
	Grid
}

// NewNarrower returns one that has narrowed nothing.
func NewNarrower() *Narrower { return &Narrower{quantized: map[quantization]*Quantized{}} }

func (n *Narrower) recall(q *Quantized) *fitted {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if at := slices.IndexFunc(n.recent, func(f *fitted) bool { return f.of == q }); at >= 0 {
		return n.recent[at]
	}
	return nil
}

func (n *Narrower) remember(f *fitted) {
	const keptMatrices = 16
	n.mutex.Lock()
	defer n.mutex.Unlock()
	first := len(n.recent)
	for room := keptBlocks; first > max(len(n.recent)-keptMatrices, 0) && room >= len(n.recent[first-1].zeros); first-- {
		room -= len(n.recent[first-1].zeros)
	}
	n.recent = append(slices.Delete(n.recent, 0, first), f)
}

// Halve returns a tensor of floats rounded to float16. It fails to be read if a finite element would not stay finite.
func (n *Narrower) Halve(name string, t *Tensor) *Tensor {
	wide, lost := asFloat32(t), n.track(name, 16, true)
	return compute(dtype.Float16, t.dims, []*Tensor{wide}, func(r *reader, dst []byte, offset int64) error {
		block := r.borrow(2 * int64(len(dst)))
		defer r.release(block)
		if err := r.read(wide, block, 2*offset); err != nil {
			return err
		}
		var sums squares
		out := elements[float16.Float16](dst)
		for i, v := range elements[float32](block) {
			if out[i] = float16.Fromfloat32(v); out[i].IsFinite() {
				sums.add(v, out[i].Float32())
			} else if v-v == 0 {
				return diag.Errorf("cannot store the weight %s as float16", name).Detailf("it holds %g, and the type ends at 65504", v).Tryf("--weights int8")
			}
		}
		lost.set(offset, sums)
		return nil
	})
}

// Nibbles keeps the low four bits of each element of a tensor of bytes, two to a byte and the first one lowest.
// The result has the type Uint4 or Int4 and t's dims, or it has the type Uint8 and each row starts on a byte.
func (t *Tensor) Nibbles(typ dtype.Type) *Tensor {
	dims, length := slices.Clone(t.dims), t.Count()
	if last := len(dims) - 1; typ == dtype.Uint8 {
		length, dims[last] = dims[last], (dims[last]+1)/2
	}
	pitch := (length + 1) / 2
	before := func(at int64) int64 { return at/pitch*length + 2*(at%pitch) }
	return compute(typ, dims, []*Tensor{t}, func(r *reader, dst []byte, offset int64) error {
		first := before(offset)
		block := r.borrow(before(offset+int64(len(dst))) - first)
		defer r.release(block)
		if err := r.read(t, block, first); err != nil {
			return err
		}
		left := length - first%length
		for i := range dst {
			taken := min(left, 2)
			if dst[i] = block[0] & 15; taken == 2 {
				dst[i] |= block[1] << 4
			}
			if block, left = block[taken:], left-taken; left == 0 {
				left = length
			}
		}
		return nil
	})
}

// squares sums those of some weights, and of their errors.
type squares struct{ weights, errors float64 }

func (s *squares) add(exact, stored float32) {
	off := float64(exact) - float64(stored)
	s.weights, s.errors = s.weights+float64(exact)*float64(exact), s.errors+off*off
}

// loss holds the sums of one weight's parts by where they start, so that a part that is evaluated twice counts once.
type loss struct {
	Loss
	mutex sync.Mutex
	parts map[int64]squares
}

func (n *Narrower) track(name string, bits int, float bool) *loss {
	l := &loss{Loss: Loss{Name: name, Type: "int" + strconv.Itoa(bits)}, parts: map[int64]squares{}}
	if float {
		l.Type = "float" + strconv.Itoa(bits)
	}
	n.losses = append(n.losses, l)
	return l
}

func (l *loss) set(start int64, sums squares) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.parts[start] = sums
}

// Loss is what one weight has lost.
type Loss struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Error is the root mean square of the error, as a share of that of the weight.
	Error float64 `json:"error"`
}

// Report tells how the weights of a model were stored.
type Report struct {
	// Tensors counts the narrowed weights by type.
	Tensors map[string]int `json:"tensors"`
	// Worst lists those with the largest error, in falling order.
	Worst []Loss `json:"worst"`
}

// Report describes the weights that have been evaluated. It is nil if there are none.
func (n *Narrower) Report() *Report {
	const listed = 5
	r := &Report{Tensors: map[string]int{}}
	for _, l := range n.losses {
		var total squares
		for _, start := range slices.Sorted(maps.Keys(l.parts)) {
			total = squares{total.weights + l.parts[start].weights, total.errors + l.parts[start].errors}
		}
		if total.weights > 0 {
			l.Error = math.Round(1e6*math.Sqrt(total.errors/total.weights)) / 1e6
		}
		if len(l.parts) > 0 {
			r.Tensors[l.Type]++
			r.Worst = append(r.Worst, l.Loss)
		}
	}
	if len(r.Worst) == 0 {
		return nil
	}
	slices.SortStableFunc(r.Worst, func(a, b Loss) int { return cmp.Compare(b.Error, a.Error) })
	r.Worst = r.Worst[:min(len(r.Worst), listed)]
	return r
}
