package onnxfile

import (
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/onnx"
)

// The main graph may declare each of its values, and thousands of them have a few types between them.
// So its value_info shares one message for each type, which is decoded once and encoded once.

const (
	graphInfo protowire.Number = 13
	infoName  protowire.Number = 1
	infoType  protowire.Number = 2
)

func decodeInfos(l fieldList) ([]*onnx.ValueInfoProto, error) {
	messages, infos := make([]onnx.ValueInfoProto, len(l.ends)), make([]*onnx.ValueInfoProto, len(l.ends))
	names := make([]string, len(l.ends))
	types := map[string]*onnx.TypeProto{}
	for i := range infos {
		infos[i] = &messages[i]
		name, rest, named := cutField(l.body(i), infoName)
		encoded, rest, typed := cutField(rest, infoType)
		if !named || !typed || len(rest) > 0 {
			if proto.Unmarshal(l.body(i), infos[i]) != nil {
				return nil, errNotProtobuf
			}
			continue
		}
		t := types[view(encoded)]
		if t == nil {
			t = &onnx.TypeProto{}
			if proto.Unmarshal(encoded, t) != nil {
				return nil, errNotProtobuf
			}
			types[view(encoded)] = t
		}
		names[i] = view(name)
		infos[i].Name, infos[i].Type = &names[i], t
	}
	return infos, nil
}

// cutField splits off a message's first field, if that has this number and a length.
func cutField(message []byte, number protowire.Number) (body, rest []byte, ok bool) {
	f, ok := parseField(message, 0, int64(len(message)))
	if !ok || f.number != number || f.wireType != protowire.BytesType {
		return nil, message, false
	}
	return message[f.body:f.end], message[f.end:], true
}

// view reads bytes that never change as a string.
func view(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// encodeInfos returns infos as fields of a graph.
func encodeInfos(infos []*onnx.ValueInfoProto) (out []byte, err error) {
	const usualSize = 96
	out = make([]byte, 0, usualSize*len(infos))
	types := map[*onnx.TypeProto][]byte{}
	var message []byte
	for _, info := range infos {
		if info.Name == nil || info.DocString != nil || len(info.MetadataProps) > 0 || len(info.ProtoReflect().GetUnknown()) > 0 {
			message, err = proto.MarshalOptions{}.MarshalAppend(message[:0], info)
		} else {
			encoded, ok := types[info.Type]
			if !ok {
				encoded, err = proto.Marshal(&onnx.ValueInfoProto{Type: info.Type})
				types[info.Type] = encoded
			}
			message = protowire.AppendString(protowire.AppendTag(message[:0], infoName, protowire.BytesType), *info.Name)
			message = append(message, encoded...)
		}
		if err != nil {
			return nil, err
		}
		out = protowire.AppendBytes(protowire.AppendTag(out, graphInfo, protowire.BytesType), message)
	}
	return out, nil
}
