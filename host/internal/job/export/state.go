package export

import (
	"context"
	"io"

	"github.com/opdock/opdock/host/internal/format/npz"
	"github.com/opdock/opdock/host/internal/format/publish"
	"github.com/opdock/opdock/host/internal/ir/program"
)

// StatePort is a weight that the program writes to, as an input and an output of the model.
type StatePort struct {
	Input  string `json:"input"`
	Output string `json:"output"`
}

// writeState writes the initial values of the program's state, if it has any, under the names of their inputs.
func writeState(ctx context.Context, out *publish.Output, state []program.State) (ports []StatePort, path string, err error) {
	if len(state) == 0 {
		return nil, "", nil
	}
	var arrays []npz.Array
	for _, s := range state {
		if s.Initial.Type().IsComplex() {
			s.Initial = s.Initial.Pairs()
		}
		ports, arrays = append(ports, StatePort{s.Input, s.Output}), append(arrays, npz.Array{Name: s.Input, Data: s.Initial})
	}
	path, err = out.WriteState(npz.IsOurs, func(w io.Writer) error { return npz.Write(ctx, w, arrays) })
	return ports, path, err
}
