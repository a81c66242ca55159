package pt2

import (
	"math"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// document is what we use of model.json.
type document struct {
	graph           *rawGraph
	inputs, outputs []spec
	inSpec, outSpec string
	argNames        []string
	tupleFields     map[string][]string
	ranges          map[string][2]int64
	guards          []string
	major           int64
	torchVersion    string
}

// rawGraph refers to values by name: the text of a TENSOR or NUMBER argument.
type rawGraph struct {
	inputs, outputs []*wire.Argument
	nodes           []*rawNode
	tensors         map[string]*tensorMeta
	numbers         map[string]numberMeta
}

type rawNode struct {
	target        string
	args, outputs []*wire.Argument
	graphs        []*rawGraph
	origin        graph.Origin
}

// spec says what an input or an output of the graph is.
type spec struct {
	kind   string
	target string // the weight or the input that it stands for
}

// size is an integer or, if expr is set, an expression with its value at the examples.
type size struct {
	expr   string
	value  int64
	hinted bool
}

type numberMeta struct {
	kind wire.ArgumentKind
	size
}

// tensorMeta is shared by the tensors that have the same.
type tensorMeta struct {
	scalarType, layout int64
	sizes, strides     []size
	offset             size
	device             string // as the file has it

	// Set on first use.
	fact     *fact.Fact
	inMemory func() *wire.Layout
}

type decoder struct {
	scanner
	metas   memo[*tensorMeta]
	modules memo[string]
	nodes   int
	nesting int
}

func tooDeep() error {
	return diag.Errorf("the program nests too deeply").Detailf("the limit is %d levels of subgraphs", maxNesting)
}

func decodeDocument(text []byte) (*document, error) {
	d := &decoder{scanner: newScanner(text)}
	doc := &document{ranges: map[string][2]int64{}, tupleFields: map[string][]string{}}
	for key := range d.fields() {
		switch key {
		case "graph_module":
			d.module(doc)
		case "range_constraints":
			for name := range d.fields() {
				doc.ranges[name] = d.limits()
			}
		case "guards_code":
			doc.guards = d.strings()
		case "schema_version":
			d.field("major", func() { doc.major = d.int() })
		case "torch_version":
			doc.torchVersion = d.string()
		default:
			d.skip()
		}
	}
	if doc.graph == nil {
		d.expected("a graph")
	}
	return doc, d.err
}

func (d *decoder) strings() (texts []string) {
	for range d.items() {
		texts = append(texts, d.string())
	}
	return texts
}

func (d *decoder) limits() [2]int64 {
	limits := [2]int64{sym.NegInf, sym.PosInf}
	for key := range d.fields() {
		// PyTorch writes null, or a number at or past the end of int64, for no limit.
		n, err := strconv.ParseInt(string(d.skip()), 10, 64)
		switch {
		case err != nil || n >= math.MaxInt64-1 || n <= math.MinInt64+2:
		case key == "min_val":
			limits[0] = n
		case key == "max_val":
			limits[1] = n
		}
	}
	return limits
}

func (d *decoder) module(doc *document) {
	for key := range d.fields() {
		switch key {
		case "graph":
			doc.graph = d.graph()
		case "signature":
			for key := range d.fields() {
				switch key {
				case "input_specs":
					doc.inputs = d.specs()
				case "output_specs":
					doc.outputs = d.specs()
				default:
					d.skip()
				}
			}
		case "module_call_graph":
			root := true
			for range d.items() {
				if root {
					d.field("signature", func() { d.callSignature(doc) })
				} else {
					d.skip()
				}
				root = false
			}
		case "treespec_namedtuple_fields":
			for name := range d.fields() {
				d.field("field_names", func() { doc.tupleFields[name] = d.strings() })
			}
		default:
			d.skip()
		}
	}
}

func (d *decoder) callSignature(doc *document) {
	for key := range d.fields() {
		switch key {
		case "in_spec":
			doc.inSpec = d.string()
		case "out_spec":
			doc.outSpec = d.string()
		case "forward_arg_names":
			doc.argNames = d.strings()
		default:
			d.skip()
		}
	}
}

func (d *decoder) specs() (specs []spec) {
	for range d.items() {
		var s spec
		for s.kind = range d.fields() {
			for key := range d.fields() {
				if strings.HasSuffix(key, "_name") {
					s.target = d.string()
				} else {
					d.skip()
				}
			}
		}
		specs = append(specs, s)
	}
	return specs
}

func (d *decoder) graph() *rawGraph {
	if d.nesting++; d.nesting > maxNesting+1 {
		d.fail(tooDeep())
	}
	g := &rawGraph{numbers: map[string]numberMeta{}}
	numbers := func(kind wire.ArgumentKind) {
		for name := range d.fields() {
			g.numbers[name] = numberMeta{kind, d.size()}
		}
	}
	for key := range d.fields() {
		switch key {
		case "inputs":
			g.inputs = d.arguments(&rawNode{})
		case "outputs":
			g.outputs = d.arguments(&rawNode{})
		case "nodes":
			for range d.items() {
				g.nodes = append(g.nodes, d.node())
			}
		case "tensor_values":
			g.tensors = make(map[string]*tensorMeta, len(g.inputs)+len(g.nodes))
			for name := range d.fields() {
				g.tensors[name] = d.metas.read(&d.scanner, d.tensorMeta)
			}
		case "sym_int_values":
			numbers(kindInt)
		case "sym_float_values":
			numbers(kindFloat)
		case "sym_bool_values":
			numbers(kindBool)
		default:
			d.skip()
		}
	}
	d.nesting--
	return g
}

func (d *decoder) node() *rawNode {
	if d.nodes++; d.nodes > maxNodes {
		d.fail(diag.Errorf("the program has more than %d nodes, which is the limit", maxNodes))
	}
	n := &rawNode{}
	for key := range d.fields() {
		switch key {
		case "target":
			n.target = d.string()
		case "inputs":
			n.args = make([]*wire.Argument, 0, 4)
			for range d.items() {
				n.args = append(n.args, d.namedArgument(n))
			}
		case "outputs":
			n.outputs = d.arguments(n)
		case "name":
			n.origin.Node = d.string()
		case "metadata":
			for key := range d.fields() {
				switch {
				case d.peek() != '"':
					d.skip()
				case key == "stack_trace":
					n.origin.Stack = d.string()
				case key == "nn_module_stack":
					n.origin.Module = d.modules.read(&d.scanner, func() string { return innermostModule(d.string()) })
				default:
					d.skip()
				}
			}
		default:
			d.skip()
		}
	}
	return n
}

// innermostModule takes the path from the last of the entries "key,path,class". Key and path may hold
// commas inside parentheses, where a list of modules was sliced.
func innermostModule(stack string) string {
	entry := stack[strings.LastIndexByte(stack, ';')+1:]
	entry = entry[:max(strings.LastIndexByte(entry, ','), 0)]
	depth := 0
	for i, c := range entry {
		switch {
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == ',' && depth == 0 && !strings.HasPrefix(entry, "_empty_nn_module_stack"):
			return entry[i+1:]
		}
	}
	return ""
}

func (d *decoder) tensorMeta() *tensorMeta {
	m := &tensorMeta{layout: stridedLayout}
	if d.peek() != '{' {
		d.expected("a tensor's description")
	}
	for key := range d.fields() {
		switch key {
		case "dtype":
			m.scalarType = d.int()
		case "layout":
			m.layout = d.int()
		case "device":
			m.device = string(d.skip())
		case "sizes":
			m.sizes = d.sizes()
		case "strides":
			m.strides = d.sizes()
		case "storage_offset":
			m.offset = d.size()
		default:
			d.skip()
		}
	}
	return m
}

func (d *decoder) sizes() (sizes []size) {
	for range d.items() {
		if sizes = append(sizes, d.size()); len(sizes) > fact.MaxRank {
			d.fail(diag.Errorf("a tensor has more than %d axes, which is the limit", fact.MaxRank))
		}
	}
	return sizes
}

func (d *decoder) size() (s size) {
	hint := func() {
		var n wire.Argument
		d.integer(&n)
		if s.value, s.hinted = n.GetInt(), n.GetKind() == kindInt; !s.hinted && s.expr == "" {
			s.expr = n.GetText() // too large for a size, so it reads as an unknown one
		}
	}
	for key := range d.fields() {
		switch key {
		case "as_int":
			hint()
		case "as_expr":
			for key := range d.fields() {
				switch key {
				case "expr_str":
					s.expr = d.string()
				case "hint":
					d.field("as_int", hint)
				default:
					d.skip()
				}
			}
		default:
			d.skip()
		}
	}
	return s
}
