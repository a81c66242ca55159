package weights

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
)

// This file finds the evenly spaced levels that fit one block of numbers best.

// Grid says how a matrix is quantized. An element becomes (level - zero) * scale, with one scale and zero for each block.
type Grid struct {
	Bits int
	// A block is Block neighbours along Axis. The last one may be short.
	Axis  int
	Block int64
	// Symmetric puts every zero in the middle of the levels.
	Symmetric bool
	// Balanced divides each position of the axis by a factor first.
	Balanced bool
	// Levels is Uint8, or Int8 to count levels and zeros from the middle.
	Levels dtype.Type
	// Scales is the type that they are stored in. Each takes at most 16 bits.
	Scales dtype.Type
}

// stretches are the numbers of steps, beyond those that the grid has, into which a search tries to cut a block's range.
// More steps are finer, and clip the ends. Further ones lower the error of a language model by under 1%.
func stretches() [8]float32 { return [...]float32{0, 0.4, 0.8, 1.2, 1.7, 2.2, -0.4, -0.8} }

// fit returns the scale and the zero that give x the least squared error, with each element's counted by its importance.
func (g Grid) fit(x, importance []float32) (scale float32, zero int32) {
	var least, most float32
	for _, v := range x {
		if v < least {
			least = v
		}
		if v > most {
			most = v
		}
	}
	top, middle := int32(1)<<g.Bits-1, int32(1)<<(g.Bits-1)
	extent := float64(most) - float64(least)
	if g.Symmetric {
		extent = float64(top) * max(float64(most)/float64(top-middle), float64(-least)/float64(middle))
	}
	scale, zero = 1, middle
	if extent < 0x1p-110 { // no step would have an inverse
		return scale, zero
	}
	best := math.Inf(1)
	for _, stretch := range stretches() {
		step, z := g.rounded(extent/float64(float32(top)+stretch)), middle
		if !g.Symmetric {
			z = level(-(most/2 + least/2), 1/step, float32(middle), top)
		}
		// With the levels fixed, least squares gives the scale, and these sums its error up to a constant.
		var cross, square float32
		inverse, offset := 1/step, float32(z)+0.5
		for i, v := range x {
			q := float32(level(v, inverse, offset, top) - z)
			weighted := importance[i] * q
			cross += weighted * (v*inverse - q)
			square += weighted * q
		}
		if square == 0 {
			continue
		}
		product := (float64(cross) + float64(square)) * float64(step)
		s := g.rounded(product / float64(square))
		if loss := float64(s) * (float64(s)*float64(square) - 2*product); loss < best {
			best, scale, zero = loss, s, z
		}
	}
	return scale, zero
}

// level returns the nearest level to v. offset is the zero, plus a half.
func level(v, inverse, offset float32, top int32) int32 {
	return min(max(int32(v*inverse+offset), 0), top)
}

// halfType is the type of 16 bits that holds the grid's scales.
func (g Grid) halfType() dtype.Type {
	if g.Scales == dtype.Float16 {
		return dtype.Float16
	}
	return dtype.BFloat16
}

// rounded returns the nearest positive scale that can be stored.
func (g Grid) rounded(scale float64) float32 {
	if g.Scales == dtype.Float16 {
		return float32(dtype.Float16.Round(min(max(scale, 0x1p-24), 0x1p15)))
	}
	return math.Float32frombits((math.Float32bits(float32(min(scale, 0x1p127))) + 0x8000) &^ 0xffff)
}

// A matrix is to be multiplied by an input, along the blocks' axis. Without data, the matrix's own sums of squares at each
// position of that axis, its energies, tell something of the input: training leaves small weights where the input is
// large, and large ones where it matters.

// ratios returns each energy over their median, within bounds.
func ratios(energies []float64) []float64 {
	const widest = 32
	median, result := slices.Sorted(slices.Values(energies))[len(energies)/2], slices.Repeat([]float64{1}, len(energies))
	for i, energy := range energies {
		if median > 0 {
			result[i] = min(max(energy/median, 1.0/widest), widest)
		}
	}
	return result
}

// balance returns what to divide each position by, so that small weights are not lost in the steps of their neighbours.
// All are 1 unless some energy of so many channels is under a tenth of the median, and further below it than chance would put it.
func (g Grid) balance(ratios []float64, channels int64) []float32 {
	result := slices.Repeat([]float32{1}, len(ratios))
	if g.Balanced && slices.Min(ratios) < min(0.1, math.Exp(-6*math.Sqrt(2/float64(channels)))) {
		for i, ratio := range ratios {
			result[i] = g.rounded(math.Sqrt(min(ratio, 1)))
		}
	}
	return result
}

// importances estimates how much an error matters at each position, once it has been divided by its factor.
// gains, which may be nil, holds the squares of what scales the input.
func (g Grid) importances(ratios, gains []float64, factors []float32) []float32 {
	const floor = 0.05
	meanGain := 0.0
	for _, gain := range gains {
		meanGain += gain / float64(len(gains))
	}
	result := make([]float32, len(ratios))
	for i, ratio := range ratios {
		importance := ratio + 1/ratio
		if meanGain > 0 && !math.IsInf(meanGain, 0) {
			importance *= gains[i]/meanGain + floor
		}
		if g.Bits > 4 { // the error is then too small to be worth trading
			importance = 1
		}
		result[i] = float32(importance) * factors[i] * factors[i]
	}
	return result
}
