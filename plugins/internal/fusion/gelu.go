package fusion

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

// A GELU is x/2 + x/2 * odd(p(x)), where odd is Erf or Tanh and p is a polynomial. Models group and order the terms in
// every way, so the pattern takes any arithmetic of about that form, and the rule multiplies it out.

// geluExample is a graph that Gelus matches.
const geluExample = "Mul(Mul(x: f32[B,8], f32[]=0.5), Add(Erf(Div(x, f32[]=1.4142135)), f32[]=1))"

var (
	argument = pattern.Computed().LikeRoot()
	odd      = pattern.Op("Erf|Tanh", arithmetic(4))
	gate     = pattern.Op("Add", pattern.Either(odd, scaled(odd)), pattern.Scalar())

	// Gelus matches what may be a GELU. ReadGelu reads the match.
	Gelus = pattern.Either(
		scaled(pattern.Op("Mul", argument, gate)),
		pattern.Op("Mul", scaled(argument), gate),
		pattern.Op("Mul", argument, pattern.Either(scaled(gate), gate)),
	)
)

func scaled(p *pattern.Pattern) *pattern.Pattern {
	return pattern.Op("Mul|Div", p, pattern.Scalar()).Commutative()
}

// arithmetic matches an expression of the argument and of numbers, with up to that many levels of nodes.
func arithmetic(depth int) *pattern.Pattern {
	if depth == 0 {
		return pattern.Either(argument, pattern.Scalar())
	}
	return pattern.Either(argument, pattern.Scalar(), pattern.Op("Add|Mul|Div|Pow", arithmetic(depth-1), arithmetic(depth-1)))
}

// polynomial holds coefficients by the powers of x and of the odd function.
type polynomial map[[2]int]float64

func (p polynomial) times(q polynomial) polynomial {
	product := polynomial{}
	for a, x := range p {
		for b, y := range q {
			product[[2]int{a[0] + b[0], a[1] + b[1]}] += x * y
		}
	}
	return product
}

func (p polynomial) isAbout(want polynomial, t dtype.Type) bool {
	for powers, coefficient := range want {
		if !isAbout(p[powers], coefficient, t) {
			return false
		}
	}
	return len(p) == len(want)
}

// expand multiplies out a value of the match.
func expand(b *lower.Builder, m lower.Match, v lower.Value) polynomial {
	if number, known := v.Const(); known && m.IsConstant(v) {
		return polynomial{{0, 0}: number}
	} else if v == m.Value(argument) {
		return polynomial{{1, 0}: 1}
	} else if v == m.Value(odd) {
		return polynomial{{0, 1}: 1}
	}
	n := m.Producer(v)
	if n == nil {
		b.Decline("one of its numbers is not known")
	}
	left, right := expand(b, m, n.Input(0)), expand(b, m, n.Input(1))
	number, isNumber := right[[2]int{}]
	switch isNumber = isNumber && len(right) == 1; {
	case n.Op() == "Add":
		for powers, coefficient := range right {
			left[powers] += coefficient
		}
		return left
	case n.Op() == "Mul":
		return left.times(right)
	case n.Op() == "Div" && isNumber:
		return left.times(polynomial{{0, 0}: 1 / number})
	case n.Op() == "Pow" && isNumber && number == 2:
		return left.times(left)
	case n.Op() == "Pow" && isNumber && number == 3:
		return left.times(left).times(left)
	}
	b.Decline("it is no polynomial")
	return nil
}

// ReadGelu returns the input of a match of Gelus, and "none" or "tanh". It declines any other function.
func ReadGelu(b *lower.Builder, m lower.Match) (x lower.Value, approximate string) {
	x = m.Value(argument)
	needFusedType(b, x)
	approximate, inner := "none", polynomial{{1, 0}: 1 / math.Sqrt2}
	if slope := math.Sqrt(2 / math.Pi); m.Node(odd).Op() == "Tanh" {
		approximate, inner = "tanh", polynomial{{1, 0}: slope, {3, 0}: 0.044715 * slope}
	}
	if !expand(b, m, m.Node(odd).Input(0)).isAbout(inner, x.Type()) || !expand(b, m, m.Root().Result()).isAbout(polynomial{{1, 0}: 0.5, {1, 1}: 0.5}, x.Type()) {
		b.Decline("its numbers are not those of a GELU")
	}
	return x, approximate
}
