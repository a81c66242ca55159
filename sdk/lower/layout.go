package lower

import (
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// Layout is how PyTorch laid a tensor out in memory at the example sizes, counted in elements.
type Layout struct {
	Sizes, Strides []int64
	Offset         int64
	// DynamicSizes and DynamicStrides hold at any size, except that the stride of an axis of size 1 is arbitrary.
	// They are nil if they were not recorded, as in a trace.
	DynamicSizes, DynamicStrides []sym.Expr
}

// Layout returns, in a MayCopy function or a Strided rule, the layout of a tensor argument. It declines if none was recorded.
func (c Call) Layout(argument Value) Layout { return c.layout(int(argument.id)) }

// ResultLayout is Layout for one of the results.
func (c Call) ResultLayout(result int) Layout { return c.layout(len(c.b.inputs) + result) }

// HasLayouts reports whether Layout and ResultLayout can answer for every argument and result.
func (c Call) HasLayouts() bool {
	for i := range len(c.b.inputs) + c.Results() {
		if !c.recordedLayout(i).GetRecorded() {
			return false
		}
	}
	return true
}

func (c Call) recordedLayout(index int) *wire.Layout {
	if layouts := c.b.question.GetLayouts(); index >= 0 && index < len(layouts) {
		return layouts[index]
	}
	return nil
}

func (c Call) layout(index int) Layout {
	l := c.recordedLayout(index)
	if !l.GetRecorded() {
		outcome.Decline("it depends on strides, which were not recorded")
	}
	layout := Layout{Sizes: l.GetSizes(), Strides: l.GetStrides(), Offset: l.GetOffset()}
	sizes, strides := decodeKnown(l.GetDynamicSizes()), decodeKnown(l.GetDynamicStrides())
	if len(sizes) == len(layout.Sizes) && len(strides) == len(sizes) {
		layout.DynamicSizes, layout.DynamicStrides = sizes, strides
	}
	return layout
}

// decodeKnown returns the integers up to the first that is not known.
func decodeKnown(texts []string) []sym.Expr {
	integers := make([]sym.Expr, 0, len(texts))
	for _, text := range texts {
		e, err := sym.Decode(text)
		if err != nil || e.IsUnknown() {
			break
		}
		integers = append(integers, e)
	}
	return integers
}
