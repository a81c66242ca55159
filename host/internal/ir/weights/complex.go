package weights

// Pairs returns a stored complex tensor as a real one, with a last axis for the real and the imaginary part.
func (t *Tensor) Pairs() *Tensor {
	v := *t
	v.typ, v.dims, v.strides = t.typ.Real(), append(append([]int64{}, t.dims...), 2), nil
	for _, stride := range t.strides {
		v.strides = append(v.strides, 2*stride)
	}
	v.strides = append(v.strides, 1)
	return &v
}
