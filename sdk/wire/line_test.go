package wire

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
)

var errLater = errors.New("try later")

// halting is a stream that moves a few bytes at a time, and often none.
type halting struct {
	bytes.Buffer
	rng *rand.Rand
}

func (h *halting) Read(p []byte) (int, error) {
	if h.rng.IntN(2) == 0 {
		return 0, errLater
	}
	return h.Buffer.Read(p[:1+h.rng.IntN(len(p))>>h.rng.IntN(16)])
}

func (h *halting) Write(p []byte) (int, error) {
	n, _ := h.Buffer.Write(p[:h.rng.IntN(len(p)+1)])
	return n, errLater
}

func TestALineGoesOnWhereItStopped(t *testing.T) {
	line := Line{Stream: &halting{rng: rand.New(rand.NewPCG(3, 4))}}
	for _, size := range []int{0, 1, usualBuffer, 2 * keptBuffer, 100} {
		sent, got := &Questions{Settings: strings.Repeat("s", size)}, new(Questions)
		err := line.Queue(sent)
		for again := err == nil; again; again = errors.Is(err, errLater) {
			err = line.Receive(got)
		}
		if err != nil || got.Settings != sent.Settings {
			t.Fatalf("sent %d bytes, got %d and %v", size, len(got.Settings), err)
		}
	}
}

func TestALineRefusesWhatIsNotOneMessage(t *testing.T) {
	for _, data := range []string{"debugging\n", "\x00\x00\x00\x00\x00", "\x01\x00\x00\x00\xff"} {
		line := Line{Stream: bytes.NewBufferString(data)}
		if err := line.Receive(new(Answers)); !errors.Is(err, ErrGarbled) {
			t.Errorf("%q: got %v", data, err)
		}
	}
}
