package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"
)

const (
	headSize = 4
	// A line keeps a buffer of up to keptBuffer bytes between messages, and starts with one of usualBuffer.
	usualBuffer, keptBuffer = 32 << 10, 1 << 20
)

// ErrGarbled is the cause when what arrives on a line is not one message.
var ErrGarbled = errors.New("what it sent on its line is malformed")

// A Line carries one call at a time over a stream: each message as its length, in four bytes with the
// lowest first, and its encoding. After an error of the stream, Flush and Receive go on where they stopped.
type Line struct {
	Stream io.ReadWriter

	buffer []byte
	unsent []byte
}

// Queue encodes the next message to send.
func (l *Line) Queue(m proto.Message) error {
	encoded, err := proto.MarshalOptions{}.MarshalAppend(append(l.emptied(), make([]byte, headSize)...), m)
	if err != nil {
		return err
	}
	binary.LittleEndian.PutUint32(encoded, uint32(len(encoded)-headSize))
	l.buffer, l.unsent = encoded[:0], encoded
	return nil
}

// Flush sends what is left of the queued message.
func (l *Line) Flush() error {
	for len(l.unsent) > 0 {
		n, err := l.Stream.Write(l.unsent)
		if l.unsent = l.unsent[n:]; err != nil {
			return err
		}
	}
	l.unsent = nil
	return nil
}

// Receive flushes, and then decodes the next message into m.
func (l *Line) Receive(m proto.Message) error {
	if err := l.Flush(); err != nil {
		return err
	}
	for size := headSize; ; {
		if len(l.buffer) >= headSize {
			size = headSize + int(binary.LittleEndian.Uint32(l.buffer))
		}
		if size-headSize > MaxMessage || len(l.buffer) > size {
			return fmt.Errorf("%w: %d bytes came of a message that claims %d", ErrGarbled, len(l.buffer)-headSize, size-headSize)
		}
		if len(l.buffer) == size {
			break
		}
		l.buffer = slices.Grow(l.buffer, max(size, usualBuffer)-len(l.buffer))
		n, err := l.Stream.Read(l.buffer[len(l.buffer):cap(l.buffer)])
		if l.buffer = l.buffer[:len(l.buffer)+n]; err != nil {
			return err
		}
	}
	err := proto.Unmarshal(l.buffer[headSize:], m)
	if l.buffer = l.emptied(); err != nil {
		return fmt.Errorf("%w: %w", ErrGarbled, err)
	}
	return nil
}

func (l *Line) emptied() []byte {
	if cap(l.buffer) > keptBuffer {
		return nil
	}
	return l.buffer[:0]
}
