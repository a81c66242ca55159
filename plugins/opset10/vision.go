package main

import (
	"math"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

var vision = []sdk.Rule{
	sdk.Lower("torchvision::nms", nms).Since(10),
	sdk.Lower("torchvision::roi_align", roiAlign).Since(10),
}

func nms(b *lower.Builder, c lower.Call) lower.Value {
	threshold := c.Float("iou_threshold")
	if threshold < 0 {
		b.Decline("NonMaxSuppression takes no negative threshold")
	}
	// ONNX has y before x, which changes no overlap.
	boxes, scores := b.Unsqueeze(c.Tensor("dets"), 0), b.Unsqueeze(c.Tensor("scores"), 0, 1)
	single := func(x lower.Value) lower.Value { return b.Cast(x, dtype.Promote(x.Type(), dtype.Float32)) }
	kept := b.Op("NonMaxSuppression", single(boxes), single(scores), b.Ints(math.MaxInt32), b.Floats(dtype.Float32, min(threshold, 1)))
	return b.Gather(kept, 1, 2)
}

func roiAlign(b *lower.Builder, c lower.Call) lower.Value {
	layer.NeedKernel(b, "RoiAlign")
	attrs := lower.Attrs{
		"mode": "avg", "output_height": c.Int("pooled_height"), "output_width": c.Int("pooled_width"),
		"sampling_ratio": max(c.Int("sampling_ratio"), 0), "spatial_scale": c.Float("spatial_scale"),
	}
	switch aligned := c.Bool("aligned"); {
	case aligned && b.Opset() < 16:
		b.Decline("RoiAlign aligns to the pixels' centres only from opset 16")
	case aligned:
		attrs["coordinate_transformation_mode"] = "half_pixel"
	case b.Opset() >= 16:
		attrs["coordinate_transformation_mode"] = "output_half_pixel"
	}
	images, corners := layer.Regions(b, c.Tensor("rois"))
	return b.Op("RoiAlign", c.Tensor("input"), corners, images, attrs)
}
