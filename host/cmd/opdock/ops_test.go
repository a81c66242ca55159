package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
)

func TestOpsShowsRewriteRules(t *testing.T) {
	s := newSite(t)
	s.install("mine", script.Script{Samples: []string{"relu_as_softsign", "gate"}})
	ops := func(args ...string) string {
		stdout, _ := s.run(0, append([]string{"ops"}, args...)...)
		return regexp.MustCompile(` +`).ReplaceAllString(stdout, " ")
	}
	s.wantText(ops(), "\nREWRITE RULE KIND", "\ngate fuse mine 9 100 - Mul(a, Sigmoid(a))\n", "\nidentity simplify opset9 1 0 - Identity(_)\n")
	s.wantText(ops("--markdown"), "| `gate` | fuse | `Mul(a, Sigmoid(a))` | 9 | mine |", "`Cast\\|CastLike(like_root, ...)`")
	relu := ops("Relu")
	s.wantText(relu, "Relu shape opset9", "relu_as_softsign simplify mine 9 100 asked first where it matches Relu(_)\nrepeated_relu simplify opset9 7 0 asked if those above")
	if strings.Contains(relu, "gate") || strings.Contains(ops("--opset", "14"), "cast_like") {
		t.Errorf("a rule is listed for another root, or for an opset that is too low:\n%s", relu)
	}
	s.wantText(ops("cast_like", "--opset", "14"), "not asked: it needs opset 15")
}
