package annotate

import (
	"context"
	"path/filepath"

	"github.com/opdock/opdock/host/internal/app/progress"
	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/format/publish"
)

// DefaultThreshold is the size in bytes from which an initializer is saved as external data.
const DefaultThreshold = 1024

// output is the model being written.
type output struct {
	file    *onnxio.File
	storage onnxio.Storage
	pending *publish.Output
}

// begin checks that the output may be written.
func begin(file *onnxio.File, o Options) (out *output, err error) {
	out = &output{file: file, storage: onnxio.Storage{External: o.SaveAsExternalData, Threshold: DefaultThreshold}}
	if o.ExternalDataSizeThreshold != nil {
		out.storage.Threshold = *o.ExternalDataSizeThreshold
	}
	target := publish.Target{Path: o.Output, Source: file, InPlace: true, HasData: file.NeedsDataFile(o.Output, out.storage)}
	// ONNX Runtime's script has the folder "./" as its default.
	if o.SaveAsExternalData && filepath.Clean(o.ExternalDataLocation) != "." {
		target.DataName = o.ExternalDataLocation
	}
	out.pending, err = publish.Begin(target)
	return out, err
}

func (out *output) save(ctx context.Context, result *Result) error {
	progress.Start(ctx, "writing the model", 0)
	written, err := out.file.Save(ctx, out.pending, out.storage)
	if err == nil {
		result.DataFile, result.Diagnostics = written.DataFile, append(result.Diagnostics, written.Warnings...)
	}
	return err
}
