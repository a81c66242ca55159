package onnxfile

import (
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// field is the place of a protobuf field: its tag at start, and its content from body to end.
type field struct {
	number           protowire.Number
	wireType         protowire.Type
	start, body, end int64
}

// parseField reads a field from its first bytes.
func parseField(head []byte, start, end int64) (field, bool) {
	number, wireType, tagSize := protowire.ConsumeTag(head)
	if tagSize < 0 {
		return field{}, false
	}
	f := field{number: number, wireType: wireType, start: start, body: start + int64(tagSize)}
	if wireType != protowire.BytesType {
		size := protowire.ConsumeFieldValue(number, wireType, head[tagSize:])
		f.end = f.body + int64(size)
		return f, size >= 0
	}
	length, size := protowire.ConsumeVarint(head[tagSize:])
	f.body += int64(size)
	f.end = f.body + int64(length)
	return f, size >= 0 && length <= uint64(end-f.body)
}

// cutBytes splits off a message's first field. The number is 0 unless that is well formed, has a length,
// and is one of the first 15, which hold nearly all of a model.
func cutBytes(message []byte) (number protowire.Number, body, rest []byte) {
	if len(message) < 2 || message[0]&0x87 != byte(protowire.BytesType) {
		return 0, nil, message
	}
	number = protowire.Number(message[0] >> 3)
	if end := 2 + int(message[1]); message[1] < 0x80 && end <= len(message) {
		return number, message[2:end:end], message[end:]
	}
	body, size := protowire.ConsumeBytes(message[1:])
	if size < 0 {
		return 0, nil, message
	}
	return number, body[:len(body):len(body)], message[1+size:]
}

// cutVarint is the same for a field that holds a number.
func cutVarint(message []byte) (number protowire.Number, value uint64, rest []byte) {
	if len(message) < 2 || message[0]&0x87 != byte(protowire.VarintType) {
		return 0, 0, message
	}
	value, size := protowire.ConsumeVarint(message[1:])
	if size < 0 {
		return 0, 0, message
	}
	return protowire.Number(message[0] >> 3), value, message[1+size:]
}

// view reads bytes that never change as a string.
func view(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// fieldList holds fields that are decoded apart from their message.
type fieldList struct {
	// encoded never changes once it is read, and decoded messages point into it.
	encoded []byte
	// ends gives the end of each field in encoded.
	ends []int
	// inPlaceUntil is where encoded ended in the file, when it was last a part of that and no copy.
	inPlaceUntil int64
}

func (l fieldList) body(i int) []byte {
	start := 0
	if i > 0 {
		start = l.ends[i-1]
	}
	f, _ := parseField(l.encoded[start:], int64(start), int64(l.ends[i])) // the scanner has checked it
	return l.encoded[f.body:f.end]
}
