package annotate

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/host/internal/plugin/registrytest"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

func benchmarkFile(b *testing.B, path string) {
	registrytest.Benchmark(b, func(s *registry.Session) error {
		_, err := Run(b.Context(), s, Options{Input: path, Output: path + ".out", Strict: true})
		return err
	})
}

// BenchmarkChain infers chains of two operators. Concat grows a dim, so that no question comes twice.
func BenchmarkChain(b *testing.B) {
	kinds := []struct {
		name string
		ops  [2]string
	}{{"repeats", [2]string{"Relu", "Gelu"}}, {"distinct", [2]string{"Relu", "Concat"}}, {"alternating", [2]string{"Gelu", "Concat"}}}
	for _, kind := range kinds {
		for _, count := range []int{10_000, 100_000} {
			b.Run(fmt.Sprint(kind.name, "/", count), func(b *testing.B) {
				first := &onnx.ValueInfoProto{Name: new("0"), Type: onnxio.TypeProto(fact.Tensor(dtype.Float32, sym.Var("B"), sym.Int(1)))}
				g := &onnx.GraphProto{Input: []*onnx.ValueInfoProto{first}}
				for i := range count {
					n := &onnx.NodeProto{OpType: &kind.ops[i%2], Input: []string{strconv.Itoa(i)}, Output: []string{strconv.Itoa(i + 1)}}
					if n.GetOpType() == "Concat" {
						n.Input, n.Attribute = append(n.Input, "0"), append(n.Attribute, onnx.Attr("axis", 1))
					}
					g.Node = append(g.Node, n)
				}
				data, err := proto.Marshal(&onnx.ModelProto{Graph: g, OpsetImport: []*onnx.OperatorSetIdProto{{Version: new(int64(20))}}})
				plugintest.Check(b, err)
				path := filepath.Join(b.TempDir(), "m.onnx")
				plugintest.Check(b, os.WriteFile(path, data, 0o600))
				benchmarkFile(b, path)
			})
		}
	}
}

// BenchmarkModel infers the model that OPDOCK_BENCH_ONNX names, and writes the result beside it.
func BenchmarkModel(b *testing.B) {
	path := os.Getenv("OPDOCK_BENCH_ONNX")
	if path == "" {
		b.Skip("OPDOCK_BENCH_ONNX is not set")
	}
	benchmarkFile(b, path)
}
