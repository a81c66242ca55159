package pt2

import (
	"archive/zip"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/wire"
)

// A graph does not show that the tensors it was captured with shared memory. The example inputs that PyTorch saves
// beside it do. They are optional, so a program is exported if they are absent or cannot be matched with its inputs.

const (
	// maxPickle is in bytes, and the elements of tensors are not among them.
	maxPickle = 16 << 20
	// maxCompared is the most elements that are visited to tell whether two views overlap.
	maxCompared = 1 << 26
)

// example says where the elements of an example input were.
type example struct {
	// tensor is the same pointer for inputs that were given one Python object.
	tensor         *object
	storage        string
	offset         int64
	sizes, strides []int64
}

// suspectTwins warns of each input that is not read and has the type and dims of one that is. Without example inputs,
// that is all that shows of one tensor given for both, and it looks the same as an input that the model ignores.
func (r *reader) suspectTwins(inputs []*program.Value) {
	read, twins := namesRead(r.doc.graph), map[string]*program.Value{}
	for _, in := range inputs {
		if read[in.Name] {
			twins[in.Recorded.String()] = in
		}
	}
	for _, in := range inputs {
		if twin := twins[in.Recorded.String()]; twin != nil && !read[in.Name] {
			r.warnings = append(r.warnings, diag.Warningf("the program never reads its input %s", in.Name).
				Detailf("if one tensor was given for both %s and %s at capture, the model is wrong: it reads %s for both", in.Name, twin.Name, twin.Name).
				Tryf("capture it with a separate tensor for each input, and save it with its example inputs"))
		}
	}
}

// checkExamples refuses a program in which PyTorch has mixed up two inputs that were given one tensor.
// It also lets each input find those that it overlaps, which matters if the program writes to it.
func (r *reader) checkExamples(arguments []*program.Value) error {
	inputs := slices.DeleteFunc(slices.Clone(arguments), func(v *program.Value) bool { return v == nil || v.Number })
	if len(inputs) < 2 {
		return nil
	}
	examples := tensorsIn(outline(r.archive.examplePickle()))
	if !slices.EqualFunc(inputs, examples, func(v *program.Value, e example) bool {
		// Not v.Layout, which would be kept as it is before the dims are final.
		return slices.EqualFunc(r.doc.graph.tensors[v.Name].sizes, e.sizes, func(s size, want int64) bool {
			got, _ := r.atExamples(s)
			return got == want
		})
	}) {
		r.suspectTwins(inputs)
		return nil
	}
	sharing := map[string][]int{}
	for i, e := range examples {
		sharing[e.storage] = append(sharing[e.storage], i)
	}
	if len(sharing) == len(inputs) {
		return nil
	}
	read := namesRead(r.doc.graph)
	isRead := make([]bool, len(inputs))
	for i, in := range inputs {
		isRead[i] = read[in.Name]
	}
	for i, in := range inputs {
		// other finds an input that is read, has the same storage and passes a test.
		other := func(test func(example) bool) *program.Value {
			for _, j := range sharing[examples[i].storage] {
				if j != i && isRead[j] && test(examples[j]) {
					return inputs[j]
				}
			}
			return nil
		}
		in.Overlapping = func() *program.Value { return other(examples[i].overlaps) }
		if isRead[i] {
			continue
		}
		if twin := other(func(e example) bool { return e.tensor == examples[i].tensor }); twin != nil {
			return diag.Errorf("the program was captured with one tensor for both %s and %s", in.Name, twin.Name).
				Detailf("PyTorch then records each use of %s as a use of %s, so the model would never read %s", in.Name, twin.Name, in.Name).
				Tryf("capture it again with a separate tensor for each input, such as a clone()")
		}
	}
	return nil
}

// namesRead lists the values whose elements a graph may read. PyTorch takes a size from any tensor that has it.
func namesRead(g *rawGraph) map[string]bool {
	read := map[string]bool{}
	note := func(args []*wire.Argument) {
		for _, a := range flatten(nil, args) {
			if a.GetKind() == kindTensor {
				read[a.GetText()] = true
			}
		}
	}
	note(g.outputs)
	for _, n := range g.nodes {
		if !strings.HasPrefix(n.target, "torch.ops.aten.sym_") {
			note(n.args)
		}
	}
	return read
}

// examplePickle returns the pickle in the torch.save archive that holds the example inputs, or "".
func (a *archive) examplePickle() string {
	entry, err := a.entry("data/sample_inputs/" + a.model + ".pt")
	if err != nil {
		return ""
	}
	at, err := a.locate(entry)
	if err != nil {
		return ""
	}
	size := int64(entry.UncompressedSize64)
	inner, err := zip.NewReader(io.NewSectionReader(at.file, at.offset, size), size)
	if err != nil {
		return ""
	}
	for _, f := range inner.File {
		if path.Base(f.Name) == "data.pkl" && f.UncompressedSize64 <= maxPickle {
			data, _ := readWhole(f) // nothing comes of a damaged one
			return string(data)
		}
	}
	return ""
}

// tensorsIn lists the tensors in a pickle's outline, in order and with repeats.
func tensorsIn(root *object) (found []example) {
	if root == nil {
		return nil
	}
	// A container may hold itself.
	for pending, steps := []*object{root}, 0; len(pending) > 0; {
		next := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if e, ok := asTensor(next); ok {
			found = append(found, e)
			continue
		}
		if steps += len(next.children); steps > maxPickle {
			return nil
		}
		for _, child := range slices.Backward(next.children) {
			pending = append(pending, child)
		}
	}
	return found
}

// asTensor reads the call _rebuild_tensor(("storage", type, key, ...), offset, sizes, strides, ...).
func asTensor(call *object) (example, bool) {
	if len(call.children) != 2 {
		return example{}, false
	}
	function, args := call.children[0].text, call.children[1].children
	// A tensor with attributes, such as the marks of its dynamic dims, is wrapped in (function, class, arguments, attributes).
	if strings.HasPrefix(function, "torch._tensor\n_rebuild_from_type") && len(args) == 4 {
		function, args = args[0].text, args[2].children
	}
	if !strings.HasPrefix(function, "torch._utils\n_rebuild_tensor") {
		return example{}, false
	}
	if len(args) < 4 || len(args[0].children) < 3 || len(args[2].children) != len(args[3].children) {
		return example{}, false
	}
	e := example{tensor: call, storage: args[0].children[2].text, offset: args[1].number}
	for i, size := range args[2].children {
		e.sizes, e.strides = append(e.sizes, size.number), append(e.strides, args[3].children[i].number)
	}
	return e, true
}

// overlaps reports whether two views of one storage have an element in common. Columns of one matrix do not,
// though each reaches past the start of the next. Views too large to compare are taken to overlap.
func (e example) overlaps(other example) bool {
	first, last := max(e.offset, other.offset), min(e.last(), other.last())
	if slices.Contains(e.sizes, 0) || slices.Contains(other.sizes, 0) || first > last {
		return false
	}
	if first < 0 || last-first > maxCompared {
		return true
	}
	taken, budget, common := make([]bool, last-first+1), 2*maxCompared, false
	within := func(visit func(int64)) func(int64) bool {
		return func(at int64) bool {
			if first <= at && at <= last {
				visit(at - first)
			}
			budget--
			return budget > 0 && !common
		}
	}
	return !e.each(0, e.offset, within(func(at int64) { taken[at] = true })) ||
		!other.each(0, other.offset, within(func(at int64) { common = taken[at] }))
}

// last is the place of the view's last element.
func (e example) last() int64 {
	at := e.offset
	for i, size := range e.sizes {
		at += (size - 1) * e.strides[i]
	}
	return at
}

// each visits the place of each element, and reports whether visit always asked for more.
func (e example) each(axis int, at int64, visit func(int64) bool) bool {
	if axis == len(e.sizes) {
		return visit(at)
	}
	for i := range e.sizes[axis] {
		if !e.each(axis+1, at+i*e.strides[axis], visit) {
			return false
		}
	}
	return true
}
