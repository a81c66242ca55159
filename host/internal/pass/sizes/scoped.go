package sizes

// scoped is a map that forgets, on leaving a subgraph, what was put in it there.
type scoped[V any] struct {
	entries map[string]V
	undo    []func()
	depth   int
}

func (s *scoped[V]) put(key string, value V) {
	if s.entries == nil {
		s.entries = map[string]V{}
	}
	if old, had := s.entries[key]; s.depth > 0 && had {
		s.undo = append(s.undo, func() { s.entries[key] = old })
	} else if s.depth > 0 {
		s.undo = append(s.undo, func() { delete(s.entries, key) })
	}
	s.entries[key] = value
}

// enter opens a scope, and returns the function that closes it.
func (s *scoped[V]) enter() (leave func()) {
	mark := len(s.undo)
	s.depth++
	return func() {
		for ; len(s.undo) > mark; s.undo = s.undo[:len(s.undo)-1] {
			s.undo[len(s.undo)-1]()
		}
		s.depth--
	}
}
