package pt2

import (
	"archive/zip"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/opdock/opdock/host/internal/ir/program"
)

// FuzzOpen changes the JSON inside an archive, since a checksum would hide changes made from outside.
func FuzzOpen(f *testing.F) {
	base := demo(f)
	f.Add(base[modelEntry], base[weightsEntry])
	seeds, err := filepath.Glob("testdata/*.json")
	if err != nil || len(seeds) == 0 {
		f.Fatalf("no seeds: %v", err)
	}
	for _, seed := range seeds {
		model, err := os.ReadFile(seed)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(model), `{"config":{}}`)
	}
	f.Fuzz(func(t *testing.T, model, config string) {
		e := maps.Clone(base)
		e[modelEntry], e[weightsEntry] = model, config
		if p, err := openBytes(t, e.zip(t, "", zip.Store), program.Naming{}); err == nil {
			checkGraph(t, p.Graph)
		}
	})
}

// checkGraph asserts what the later stages take for granted.
func checkGraph(t *testing.T, g *program.Graph) {
	defined := map[*program.Value]bool{}
	use := func(values []*program.Value) {
		for _, v := range values {
			if v == nil || !defined[v] && v.Data == nil {
				t.Fatalf("%v is used and not defined", v)
			}
			if v.Layout != nil {
				v.Layout()
			}
			if v.Data != nil && v.Recorded == nil {
				t.Fatalf("the weight %s has no fact", v.Name)
			}
		}
	}
	for _, in := range g.Inputs {
		defined[in] = true
	}
	for _, n := range g.Nodes {
		use(n.Inputs)
		for _, sub := range n.Graphs {
			checkGraph(t, sub)
		}
		for _, out := range n.Outputs {
			defined[out] = true
		}
	}
	use(g.Outputs)
}

func FuzzContainer(f *testing.F) {
	small := entries{"archive_format": "pt2", modelEntry: `{"graph_module":{"graph":{}}}`}
	f.Add(small.zip(f, "m/", zip.Store))
	f.Add(demo(f).zip(f, "", zip.Deflate))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := openBytes(t, data, program.Naming{}); err == nil {
			checkGraph(t, p.Graph)
		}
	})
}
