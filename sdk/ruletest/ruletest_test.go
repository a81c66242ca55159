package ruletest

import (
	"fmt"
	"strings"
	"testing"
)

func TestEachExpectationCanFail(t *testing.T) {
	t.Setenv("OPDOCK_CONFIG", "absent.toml") // the user's own must not count
	const halve, relu, shape = "demo::halve(x: f32[B,3])", "aten::relu(x: f32[3])", "Shape(x: f32[B,3])"
	rows := []struct {
		Case
		verdict string
	}{
		{Case{Call: halve, Want: "f32[B, 3]", Ops: "Mul", Plugin: "halve"}, "<nil>"},
		{Case{Call: halve}, "must have either"},
		{Case{Call: halve, Want: "f32[B,3]", Err: "x"}, "must have either"},
		{Case{Call: halve, Want: "f32[B,3] f32[B,3]"}, "results: got"},
		{Case{Call: halve, Ops: "Div"}, `operators: got "Mul"`},
		{Case{Call: halve, Err: "no"}, `it gives f32[B,3], want the error "no"`},
		{Case{Call: "demo::halve(", Err: "no such"}, `want the error "no such"`},
		{Case{Call: "demo::forgetful(x: f32[3])", Want: "f32[3]"}, `ignores the argument "scale"`},
		{Case{Call: relu, Plugin: "halve"}, `plugin: got "opset9"`},
		{Case{Call: relu, Plugin: "halve", Settings: map[string]any{"max": true}}, "<nil>"},
		{Case{Call: shape, Want: "i64[2]"}, "<nil>"},
		{Case{Call: shape, Want: "i64[2]=[B,4]"}, `got "i64[2]=[B,3]"`},
		{Case{Call: "Sum(x: f32[3])", Rule: "single_operand"}, "<nil>"},
		{Case{Call: "Sum(x: f32[3])", Rule: "single_operand", Declined: "no"}, "the rule applies"},
		{Case{Call: "Sum(x: f32[3], x)", Rule: "single_operand"}, "the rule declines: its pattern does not match"},
		{Case{Call: "Sum(x: f32[3], x)", Rule: "single_operand", Declined: "too wide"}, `want the reason "too wide"`},
		{Case{Call: "Sum(x: f32[3])", Rule: "absent"}, "no rewrite rule named absent"},
		{Case{Call: "Sum(x: f32[3]);", Ops: "Sum", Declined: "no"}, "must name its Rule"},
	}
	var cases []Case
	for _, row := range rows {
		cases = append(cases, row.Case)
	}
	failures, err := Check("testdata/halve", cases)
	if err != nil {
		t.Fatal(err)
	}
	for i, row := range rows {
		if got := fmt.Sprint(failures[i]); !strings.Contains(got, row.verdict) {
			t.Errorf("%+v: got %s, want %s", row.Case, got, row.verdict)
		}
	}
}
