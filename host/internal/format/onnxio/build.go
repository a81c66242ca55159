package onnxio

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// builder turns graphs into messages. It starts each from the message that it was read from, if there is one.
type builder struct {
	file *File
	// fromScratch means that there is no source file.
	fromScratch, fixDims bool

	main    *level
	levels  map[*graph.Graph]*level
	domains map[string]bool
	nodes   int
	// ir is the lowest IR version that has what was added to the source.
	ir  int64
	err error

	// types holds a message for each distinct fact, since thousands of values have a few between them.
	types    map[string]*onnx.TypeProto
	key      []byte
	factKeys wire.Keys
	// annotated holds, for an old type and a new one, the new one with the annotations of the old.
	annotated map[[2]*onnx.TypeProto]*onnx.TypeProto
}

func newBuilder(f *File, fixDims bool) *builder {
	fromScratch := f.Model.Graph == nil
	b := &builder{
		file: f, fromScratch: fromScratch, fixDims: fixDims,
		levels: map[*graph.Graph]*level{}, domains: map[string]bool{}, types: map[string]*onnx.TypeProto{},
		annotated: map[[2]*onnx.TypeProto]*onnx.TypeProto{},
	}
	if fromScratch {
		b.domains[""] = true
	}
	return b
}

// listsInitializers reports whether the model's IR version wants each initializer to be an input too.
func (b *builder) listsInitializers() bool { return b.file.Model.GetIrVersion() < irHiddenInitializers }

func (b *builder) graph(l *level, name string) *onnx.GraphProto {
	old := cmp.Or(l.Proto, &onnx.GraphProto{Name: &name})
	p := &onnx.GraphProto{
		Name: old.Name, DocString: old.DocString, MetadataProps: old.MetadataProps, QuantizationAnnotation: old.QuantizationAnnotation,
		Node: make([]*onnx.NodeProto, 0, len(l.Nodes)), ValueInfo: make([]*onnx.ValueInfoProto, 0, len(l.Nodes)),
	}
	keepUnknown(old, p)
	p.Input, p.Output = b.ports(l, l.Inputs, old.Input), b.ports(l, l.Outputs, old.Output)
	for _, v := range l.Inputs {
		if v.Source != nil && v.Source.Graph != nil {
			b.store(p, v) // its default
		}
	}
	isOutput := make(map[*graph.Value]bool, len(l.Outputs))
	for _, v := range l.Outputs {
		isOutput[v] = true
	}
	for _, v := range l.constants {
		b.constant(p, l, v, isOutput[v])
	}
	for _, n := range l.Nodes {
		p.Node = append(p.Node, b.node(n))
		for _, v := range n.Outputs {
			if v == nil || isOutput[v] {
				continue
			}
			if info := b.info(v, infoOf(v)); info.Type != nil {
				p.ValueInfo = append(p.ValueInfo, info)
			}
		}
	}
	return p
}

func infoOf(v *graph.Value) *onnx.ValueInfoProto {
	if v.Source == nil {
		return nil
	}
	return v.Source.Info
}

// ports declares the inputs or the outputs of a graph.
func (b *builder) ports(l *level, values []*graph.Value, declared []*onnx.ValueInfoProto) []*onnx.ValueInfoProto {
	byName := make(map[string]*onnx.ValueInfoProto, len(declared))
	for _, info := range declared {
		byName[info.GetName()] = info
	}
	infos := make([]*onnx.ValueInfoProto, len(values))
	for i, v := range values {
		switch old := byName[v.Name]; {
		case old.GetType() == nil || l.outer != nil:
			infos[i] = b.info(v, cmp.Or(old, infoOf(v)))
		case b.fixDims:
			infos[i] = withNumbers(old, v.Fact)
		default:
			infos[i] = old
		}
	}
	return infos
}

// withNumbers returns a declaration with the dims that f has numbers for.
func withNumbers(info *onnx.ValueInfoProto, f *fact.Fact) *onnx.ValueInfoProto {
	info = proto.CloneOf(info)
	for dim, e := range PairDims(info.Type, f) {
		if _, fixed := e.Const(); fixed {
			SetDim(dim, e)
		}
	}
	return info
}

// info declares a value by its fact. It keeps the rest of an old declaration, which may be nil.
func (b *builder) info(v *graph.Value, old *onnx.ValueInfoProto) *onnx.ValueInfoProto {
	f := v.Fact
	if f == nil && v.Data != nil {
		f = fact.Tensor(v.Data.Type(), sym.Ints(v.Data.Dims()...)...)
	}
	info := &onnx.ValueInfoProto{Name: &v.Name, Type: b.typeOf(f)}
	if old == nil {
		return info
	}
	info.DocString, info.MetadataProps = old.DocString, old.MetadataProps
	keepUnknown(old, info)
	// Facts know less than the file of a sparse or an opaque type.
	if info.Type == nil || old.Type.GetSparseTensorType() != nil || old.Type.GetOpaqueType() != nil {
		info.Type = old.Type
	} else {
		pair := [2]*onnx.TypeProto{old.Type, info.Type}
		if b.annotated[pair] == nil {
			b.annotated[pair] = TypeProto(f)
			CarryAnnotations(old.Type, b.annotated[pair])
		}
		info.Type = b.annotated[pair]
	}
	return info
}

func (b *builder) typeOf(f *fact.Fact) *onnx.TypeProto {
	b.key = b.factKeys.Append(b.key[:0], f)
	t, ok := b.types[string(b.key)]
	if !ok {
		t = TypeProto(f)
		b.types[string(b.key)], b.ir = t, max(b.ir, irOfFact(f))
	}
	return t
}

func (b *builder) constant(p *onnx.GraphProto, l *level, v *graph.Value, isOutput bool) {
	switch {
	case !b.listsInitializers() || v.Data == nil && v.Source.Tensor == nil:
		b.store(p, v)
		if old := infoOf(v); old != nil && !isOutput {
			p.ValueInfo = append(p.ValueInfo, b.info(v, old))
		}
	case l.outer == nil:
		b.store(p, v)
		p.Input = append(p.Input, b.info(v, infoOf(v)))
	default: // the inputs of a subgraph are fixed by its operator
		b.nodes++
		p.Node = append(p.Node, &onnx.NodeProto{
			OpType: new("Constant"), Output: []string{v.Name}, Attribute: []*onnx.AttributeProto{onnx.Attr("value", b.tensor(v))},
		})
	}
}

// store adds an initializer.
func (b *builder) store(p *onnx.GraphProto, v *graph.Value) {
	if v.Data != nil || v.Source.Tensor != nil {
		p.Initializer = append(p.Initializer, b.tensor(v))
		return
	}
	sparse := proto.CloneOf(v.Source.Sparse)
	sparse.Values.Name = &v.Name
	p.SparseInitializer = append(p.SparseInitializer, sparse)
}

// tensor returns the message for a constant. Large elements stay where they are until the file is written.
func (b *builder) tensor(v *graph.Value) *onnx.TensorProto {
	var old *onnx.TensorProto
	if v.Source != nil {
		old = v.Source.Tensor
	}
	if v.Data == nil {
		t := proto.CloneOf(old)
		t.Name = &v.Name
		return t
	}
	t := b.file.withoutElements(old)
	t.Name, t.DataType, t.Dims = &v.Name, new(int32(v.Data.Type())), v.Data.Dims()
	if v.Data.Size() > smallSize {
		t.ProtoReflect().SetUnknown(b.file.references.appendNew(t.ProtoReflect().GetUnknown(), elements{number: rawData, content: v.Data}))
		return t
	}
	data, err := v.Data.Bytes()
	t.RawData, b.err = append([]byte{}, data...), cmp.Or(b.err, err)
	return t
}

func (b *builder) node(n *graph.Node) *onnx.NodeProto {
	p := &onnx.NodeProto{
		Input: namesOf(n.Inputs), Output: namesOf(n.Outputs), Name: optional(&n.Name), OpType: &n.Op, Domain: optional(&n.Domain),
		Attribute: slices.Clip(n.Attrs), MetadataProps: n.Metadata,
	}
	if old := n.Proto; old != nil {
		p.DocString, p.DeviceConfigurations = old.DocString, old.DeviceConfigurations
		keepUnknown(old, p)
		if onnx.CanonicalDomain(old.GetDomain()) == n.Domain && overloaded(old.GetOpType(), old.GetOverload()) == n.Op {
			p.Domain, p.OpType, p.Overload = old.Domain, old.OpType, old.Overload
		}
	}
	for i, sub := range n.Subgraphs {
		g := b.graph(b.levels[sub.Graph], n.Name+"/"+sub.Attr)
		inList := len(sub.Proto.GetGraphs()) > 0
		if inList && i > 0 && n.Subgraphs[i-1].Proto == sub.Proto {
			last := p.Attribute[len(p.Attribute)-1]
			last.Graphs = append(last.Graphs, g)
			continue
		}
		a := &onnx.AttributeProto{Name: &sub.Attr, Type: onnx.AttributeProto_GRAPH.Enum(), G: g}
		if inList {
			name := sub.Attr[:strings.LastIndexByte(sub.Attr, '[')]
			a = &onnx.AttributeProto{Name: &name, Type: onnx.AttributeProto_GRAPHS.Enum(), Graphs: []*onnx.GraphProto{g}}
		}
		if sub.Proto != nil {
			a.DocString = sub.Proto.DocString
			keepUnknown(sub.Proto, a)
		}
		p.Attribute = append(p.Attribute, a)
	}
	return p
}

func namesOf(values []*graph.Value) []string {
	names := make([]string, len(values))
	for i, v := range values {
		if v != nil {
			names[i] = v.Name
		}
	}
	return names
}

// optional leaves an empty text out of a message.
func optional(text *string) *string {
	if *text == "" {
		return nil
	}
	return text
}

func keepUnknown(from, to proto.Message) {
	if unknown := from.ProtoReflect().GetUnknown(); len(unknown) > 0 {
		to.ProtoReflect().SetUnknown(unknown)
	}
}
