package sym_test

import (
	"fmt"

	"github.com/opdock/opdock/sdk/sym"
)

func Example() {
	halve := func(d sym.Expr) sym.Expr { return d.AddInt(-1).DivInt(2).AddInt(1) }
	h := sym.Var("h")
	fmt.Println(halve(halve(h)), halve(h).LessEq(h))
	// Output: (h+3)//4 yes
}
