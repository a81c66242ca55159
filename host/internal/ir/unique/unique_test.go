package unique

import (
	"math/rand/v2"
	"strconv"
	"testing"
)

func TestEachNameIsTheFirstThatIsFree(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for range 200 {
		names, given := Names{}, map[string]bool{}
		for range 40 {
			want := "a"
			for range rng.IntN(3) {
				want += []string{"_", "_0", "_1", "_2", "_01", "_3"}[rng.IntN(6)]
			}
			if rng.IntN(5) == 0 {
				names.Reserve(want)
				given[want] = true
				continue
			}
			first := want
			for i := 1; given[first]; i++ {
				first = want + "_" + strconv.Itoa(i)
			}
			if got := names.Take(want); got != first {
				t.Fatalf("asked for %s, got %s, want %s", want, got, first)
			}
			given[first] = true
		}
	}
}
