// Package slab makes many small values with few allocations, for stages that make several for each node of a graph.
package slab

// maxChunk is the most values that are allocated ahead of need.
const maxChunk = 1024

// Of hands out zero values of T. They live as long as any other from the same chunk. The zero Of is ready.
type Of[T any] struct {
	free  []T
	chunk int
}

// Take returns n values. Appending to them does not reach any others.
func (s *Of[T]) Take(n int) []T {
	if n > len(s.free) {
		s.chunk = min(2*s.chunk+4, maxChunk)
		s.free = make([]T, max(n, s.chunk))
	}
	taken := s.free[:n:n]
	s.free = s.free[n:]
	return taken
}

// One returns one value.
func (s *Of[T]) One() *T { return &s.Take(1)[0] }

// Copy returns a copy of values.
func (s *Of[T]) Copy(values ...T) []T { return append(s.Take(len(values))[:0], values...) }
