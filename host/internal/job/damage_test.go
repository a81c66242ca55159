package job

import (
	"math"
	"math/rand/v2"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// damage makes up to three random edits, which the seed decides, to the fields of a message at any depth.
func damage(root proto.Message, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	for range seed % 4 {
		all := messages(root.ProtoReflect())
		m := pick(rng, all...)
		fields := m.Descriptor().Fields()
		if fields.Len() == 0 {
			continue
		}
		field := fields.Get(rng.IntN(fields.Len()))
		for tries := rng.IntN(4) * 8; tries > 0 && !m.Has(field); tries-- {
			field = fields.Get(rng.IntN(fields.Len()))
		}
		switch {
		case rng.IntN(8) == 0:
			m.Clear(field)
		case !field.IsList():
			m.Set(field, randomValue(rng, field, m.NewField(field), all))
		default:
			list := m.Mutable(field).List()
			value := randomValue(rng, field, list.NewElement(), all)
			if at := rng.IntN(list.Len() + 1); at < list.Len() {
				list.Set(at, value)
			} else {
				list.Append(value)
			}
		}
	}
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// messages lists m and all the messages in it.
func messages(m protoreflect.Message) []protoreflect.Message {
	all := []protoreflect.Message{m}
	for i := range m.Descriptor().Fields().Len() {
		switch field := m.Descriptor().Fields().Get(i); {
		case field.Message() == nil || !m.Has(field):
		case field.IsList():
			for k := range m.Get(field).List().Len() {
				all = append(all, messages(m.Get(field).List().Get(k).Message())...)
			}
		default:
			all = append(all, messages(m.Get(field).Message())...)
		}
	}
	return all
}

// randomValue returns a value for a field. A message is blank or a copy of one of all.
func randomValue(rng *rand.Rand, field protoreflect.FieldDescriptor, blank protoreflect.Value, all []protoreflect.Message) protoreflect.Value {
	number := pick(rng, rng.Int64N(5)-1, rng.Int64N(14)-2, rng.Int64N(32), pick[int64](rng, 63, 65, 1<<31-1, 1<<40, math.MaxInt64, math.MinInt64))
	switch field.Kind() {
	case protoreflect.MessageKind:
		for range 8 {
			if other := pick(rng, all...); other.Descriptor() == field.Message() {
				return protoreflect.ValueOfMessage(proto.Clone(other.Interface()).ProtoReflect())
			}
		}
		return blank
	case protoreflect.StringKind:
		switch field.Name() {
		case "op_type", "ops":
			return protoreflect.ValueOf(pick(rng, "", "Add", "Where", "Clip", "Identity", "Constant", "Reshape", "Squeeze", "Unsqueeze", "Flatten",
				"Transpose", "Expand", "Tile", "Gather", "Concat", "Split", "Slice", "Pad", "Shape", "Size", "Range", "NonZero", "ReduceMean",
				"Dropout", "Conv", "Gemm", "BatchNormalization", "SequenceConstruct", "Optional", "If", "Loop", "Scan", "Custom", "Sizes"))
		case "domain":
			return protoreflect.ValueOf(pick(rng, "", "test", "opdock", "ai.onnx", "ai.onnx.ml", "com.microsoft"))
		}
		return protoreflect.ValueOf(pick(rng, "", "0", "1", "3", "-1", "B", "-B", "other", "B//0", "(B+1)//2", "9223372036854775807", "axis", "value", "body", "then_branch"))
	case protoreflect.BytesKind:
		return protoreflect.ValueOf(make([]byte, pick(rng, 1, 8, 12)))
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(number%2 == 0)
	case protoreflect.EnumKind:
		return protoreflect.ValueOf(protoreflect.EnumNumber(number))
	case protoreflect.Int32Kind:
		return protoreflect.ValueOf(int32(number))
	case protoreflect.Int64Kind:
		return protoreflect.ValueOf(number)
	}
	return blank
}
