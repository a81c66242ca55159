package sdk

import (
	"io"
	"syscall"
	"testing"
	"time"
)

func TestLifelineWaitsInThePollerAndEndsWithTheHost(t *testing.T) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	line := lifeline(fds[0])
	defer line.Close()
	// Only a file in the poller takes a deadline.
	if err := line.SetReadDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Error(err)
	}
	_ = syscall.Close(fds[1])
	if _, err := io.ReadAll(line); err != nil {
		t.Errorf("after the host's end closed: %v", err)
	}
}
