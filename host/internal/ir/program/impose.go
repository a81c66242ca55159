package program

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/sdk/sym"
)

// This file does to the dims what the user asks: it renames them and fixes their sizes.

func (d *Dims) find(name string) (sym.Symbol, error) {
	open := d.open()
	known := make([]string, len(open))
	for i, s := range open {
		if known[i] = s.Name; s.Name == name {
			return s, nil
		}
	}
	unknown := diag.Errorf("the model has no dim named %q", name)
	if len(known) == 0 {
		return sym.Symbol{}, unknown.Detailf("all its dims are fixed").Tryf("pass dynamic_shapes to torch.export.export")
	}
	return sym.Symbol{}, unknown.Detailf("its dims are: %s", strings.Join(known, ", "))
}

// byAxis turns names for the inputs' axes into new names for dims. The first name for a dim counts.
func (d *Dims) byAxis(names [][]string) map[string]string {
	to := map[string]string{}
	for i, in := range d.inputs[:min(len(names), len(d.inputs))] {
		for axis, name := range names[i][:min(len(names[i]), len(axes(in)))] {
			if s, ok := d.axis(axes(in)[axis]).Symbol(); ok && name != "" && to[s.Name] == "" {
				to[s.Name] = name
			}
		}
	}
	return to
}

func (d *Dims) rename(to map[string]string) error {
	if len(to) == 0 {
		return nil
	}
	renamed, examples := map[string]sym.Symbol{}, maps.Clone(d.examples)
	for _, old := range slices.Sorted(maps.Keys(to)) {
		name := to[old]
		s, err := d.find(old)
		if err != nil {
			return err
		}
		if identifier(name) != name || name == "min" || name == "max" {
			return diag.Errorf("%q cannot name a dim", name).Detailf("dims are written as Python expressions over their names").
				Tryf("ASCII letters, digits and underscores, starting with a letter")
		}
		if _, missing := d.find(name); missing == nil && to[name] == "" {
			return diag.Errorf("cannot rename dim %s to %s: another dim has that name", old, name).
				Tryf("another name; or rename both to one name, if they are always equal")
		}
		if other, merged := renamed[name]; merged {
			if examples[name] != d.examples[old] {
				return diag.Errorf("two dims are renamed to %s, but they differ", name).
					Detailf("they were recorded at sizes %d and %d", examples[name], d.examples[old]).Tryf("give each a name of its own")
			}
			s.Min, s.Max = max(s.Min, other.Min), min(s.Max, other.Max)
		}
		renamed[name], examples[name] = sym.Symbol{Name: name, Min: s.Min, Max: s.Max}, d.examples[old]
	}
	with := map[string]sym.Expr{}
	for old, name := range to {
		with[old] = renamed[name].Expr()
	}
	d.examples = examples
	return d.impose(with, "--rename-dim")
}

// batch lists the symbols that lead the first input, and any other input that was recorded at the same size.
// PyTorch gives each of them a symbol of its own unless an operator ties them together.
func (d *Dims) batch() []sym.Symbol {
	var symbols []sym.Symbol
	for _, in := range d.inputs {
		var s sym.Symbol
		dynamic := false
		if len(in.Recorded.Dims) > 0 {
			s, dynamic = d.axis(in.Recorded.Dims[0]).Symbol()
		}
		switch {
		case !dynamic && symbols == nil:
			return nil
		case dynamic && (symbols == nil || d.examples[s.Name] == d.examples[symbols[0].Name]):
			symbols = append(symbols, s)
		}
	}
	return symbols
}

func (d *Dims) fix(sizes map[string]int64) error {
	if len(sizes) == 0 {
		return nil
	}
	with := map[string]sym.Expr{}
	var flags []string
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		size := sizes[name]
		flag := "--dim " + name + "=" + strconv.FormatInt(size, 10)
		flags = append(flags, flag)
		named, err := d.find(name)
		symbols := []sym.Symbol{named}
		if err != nil && name == "batch" && len(d.batch()) > 0 {
			symbols, err = d.batch(), nil
		}
		if err != nil {
			return err
		}
		for i, s := range symbols {
			if own, both := sizes[s.Name]; both && own != size {
				if i > 0 {
					continue
				}
				return diag.Errorf("%s and --dim %s=%d fix the same dim", flag, s.Name, own).Tryf("give only one of them")
			}
			if size < s.Min {
				return breaks(flag, s.Name+" >= "+strconv.FormatInt(s.Min, 10))
			}
			if size > s.Max {
				return breaks(flag, s.Name+" <= "+strconv.FormatInt(s.Max, 10))
			}
			with[s.Name] = sym.Int(size)
		}
	}
	return d.impose(with, strings.Join(flags, " "))
}

// impose makes a substitution that the user asked for with these flags, and applies the guards again.
func (d *Dims) impose(with map[string]sym.Expr, flags string) error {
	before := &Dims{current: maps.Clone(d.current)}
	d.replace(with)
	if broken := d.settle(keepAll); broken != nil {
		return breaks(flags, broken.Subst(before.Of).Shortest().String())
	}
	return nil
}

func breaks(flags, guard string) error {
	return diag.Errorf("%s breaks a guard of the program", flags).Detailf("it was captured under the condition %s", guard).
		Tryf("sizes that meet the condition, or capture the program again at the sizes you need")
}

// recordHolds reports whether what PyTorch assumed still holds at the example sizes, now that dims are fixed.
func (d *Dims) recordHolds(s Signature) bool {
	sizes := &Dims{current: map[string]sym.Expr{}}
	for _, name := range d.symbols {
		size, ok := d.current[name].Eval(d.example)
		lo, hi := d.current[name].Bounds()
		if !ok || size < lo || size > hi || size < 2 && size != s.Examples[name] {
			return false
		}
		sizes.current[name] = sym.Int(size)
	}
	return !slices.ContainsFunc(s.Guards, func(guard *formula.Formula) bool { return guard.Fold(sizes.Of).Truth() == sym.No })
}
