package onnxfile

import (
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/format/onnxfield"
	"github.com/opdock/opdock/sdk/onnx"
)

// The main graph may declare each of its values, and thousands of them have a few types between them.
// So its value_info shares one message for each type, which is decoded once and encoded once.

func decodeInfos(l fieldList) ([]*onnx.ValueInfoProto, error) {
	messages, infos := make([]onnx.ValueInfoProto, len(l.ends)), make([]*onnx.ValueInfoProto, len(l.ends))
	names := make([]string, len(l.ends))
	types := map[string]*onnx.TypeProto{}
	for i := range infos {
		infos[i] = &messages[i]
		first, name, rest := cutBytes(l.body(i))
		second, encoded, rest := cutBytes(rest)
		if first != onnxfield.ValueName || second != onnxfield.ValueType || len(rest) > 0 {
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

// Declare adds a value and its encoded TypeProto to the main graph's value_info. It is faster than adding them to Model.
func (f *File) Declare(name string, typ []byte) {
	const usualSize = 96
	if f.declared == nil {
		f.declared = make([]byte, 0, usualSize*len(f.nodes.ends))
	}
	f.declared = onnxfield.AppendValue(f.declared, onnxfield.GraphValueInfo, name, typ)
}

// encodeInfos returns infos as fields of a graph.
func encodeInfos(infos []*onnx.ValueInfoProto) (out []byte, err error) {
	types := map[*onnx.TypeProto][]byte{}
	for i, info := range infos {
		if info.Name == nil || info.DocString != nil || len(info.MetadataProps) > 0 || len(info.ProtoReflect().GetUnknown()) > 0 {
			out, err = proto.MarshalOptions{}.MarshalAppend(out, &onnx.GraphProto{ValueInfo: infos[i : i+1]})
		} else {
			encoded, ok := types[info.Type]
			if !ok {
				encoded, err = proto.Marshal(info.Type)
				types[info.Type] = encoded
			}
			out = onnxfield.AppendValue(out, onnxfield.GraphValueInfo, *info.Name, encoded)
		}
		if err != nil {
			return nil, err
		}
	}
	return out, nil
}
