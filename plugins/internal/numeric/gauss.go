package numeric

import "github.com/opdock/opdock/sdk/lower"

// Erf returns the error function.
func Erf(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Erf", x) }
