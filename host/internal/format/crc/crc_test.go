package crc

import (
	"hash/crc32"
	"testing"
)

func TestJoinedChecksumsAreThatOfTheWhole(t *testing.T) {
	data := []byte("the checksum of a whole follows from those of its parts")
	for _, g := range []Generator{crc32.IEEE, crc32.Castagnoli} {
		table := crc32.MakeTable(uint32(g))
		for at := range len(data) + 1 {
			got := g.Multiply(crc32.Checksum(data[:at], table), g.Shift(int64(len(data)-at))) ^ crc32.Checksum(data[at:], table)
			if want := crc32.Checksum(data, table); got != want {
				t.Errorf("%#x, cut at %d: got %#x, want %#x", g, at, got, want)
			}
		}
	}
}
