package layer

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// Regions splits torchvision's rois into the number of each one's image, and its corners x1, y1, x2, y2.
func Regions(b *lower.Builder, rois lower.Value) (images, corners lower.Value) {
	return b.Cast(b.Gather(rois, 1, 0), dtype.Int64), b.Narrow(rois, 1, 1, 4)
}

// DeformConv is a call of torchvision's deform_conv2d.
type DeformConv struct {
	// Mask may be None.
	Input, Weight, Offset, Mask, Bias lower.Value
	Stride, Padding, Dilation         []int
	Groups, OffsetGroups              int
}

// ReadDeformConv reads the call.
func ReadDeformConv(c lower.Call) DeformConv {
	pair := func(name string) []int { return []int{c.Int(name + "_h"), c.Int(name + "_w")} }
	d := DeformConv{
		Input: c.Tensor("input"), Weight: c.Tensor("weight"), Offset: c.Tensor("offset"), Mask: c.Tensor("mask"), Bias: c.Tensor("bias"),
		Stride: pair("stride"), Padding: pair("pad"), Dilation: pair("dilation"), Groups: c.Int("groups"), OffsetGroups: c.Int("offset_groups"),
	}
	if !c.Bool("use_mask") {
		d.Mask = lower.Value{}
	}
	return d
}
