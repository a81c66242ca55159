package publish

import (
	"math/rand/v2"
	"testing"
)

type nowhere struct{}

func (nowhere) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }

func TestDigestDependsOnlyOnContent(t *testing.T) {
	data := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	digest := func(size int) string {
		d := &digester{w: nowhere{}}
		for _, i := range rand.Perm((len(data) + size - 1) / size) {
			_, _ = d.WriteAt(data[i*size:min((i+1)*size, len(data))], int64(i*size))
		}
		return d.digest()
	}
	whole := digest(len(data))
	for _, size := range []int{77, 4096, 99_999} {
		if got := digest(size); got != whole {
			t.Errorf("in writes of %d bytes the digest is %s, want %s", size, got, whole)
		}
	}
	data[0], data[50_000] = data[50_000], data[0]
	if digest(4096) == whole {
		t.Error("other content has the same digest")
	}
}
