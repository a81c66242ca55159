package main

import "testing"

func TestTry(t *testing.T) {
	s := newSite(t)
	for call, want := range map[string]string{
		"aten::sub.Tensor(other: f32[3], self: f32[B,1])": "output: f32[B,3] = Sub(self, other)\n",
		"aten::clamp.Tensor(x: f32[3], max: f32[3])":      "Min(x, max)",
		"aten::mul.Tensor(x: f32[2], f32[2]=[2,0.5])":     "Mul(x, f32[2]=[2,0.5])",
		"LeakyRelu(x: f16[?,2], alpha=1)":                 "rule LeakyRelu of plugin opset9, at opset 18\noutput: f16[?,2]\n",
		"ReduceMean(x: f32[B,3], axes=[-1])":              "output: f32[B,1]\n",
		"Identity(x: f32[3]);":                            "no rule's pattern matches\nthe nodes at opset 18:\n  output: f32[3] = Identity(x)\n",
		"Add(Relu(Relu(x: f32[B])), f32[]=0)":             "rule repeated_relu of plugin opset9 applied\nrule neutral_number of plugin opset9 declined: it changes the sign of a zero\n",
		"Clip(Neg(x: f16[B]), max=6)":                     "Clip(%0, None, f16[]=[6])",
	} {
		stdout, _ := s.run(0, "plugin", "try", call)
		s.wantText(stdout, want)
	}
	for call, want := range map[string]string{
		"aten::softmax(x: f32[3], 0)":                                    "aten::softmax.int",
		"aten::flip(x: f32[3], axes=[0])":                                "its arguments are self, dims",
		"aten::flip(dims=[0], f32[3])":                                   "argument 2 of the call has no place",
		"aten::flip(x: f32[3], [0], dims=[0])":                           "the argument dims twice",
		"aten::unbind.int(x: f32[3])":                                    "-> N",
		"aten::relu(x: f32[...])":                                        "known element type and rank",
		"Reshape(x: f32[6], [2,3])":                                      "neither an input nor an attribute",
		"Add(Relu(x: f32[3]), y)":                                        "a name given earlier",
		"Add(Relu(x: f32[3]), x: f32[3])":                                "the name x is given twice",
		"Add(y: Relu(x: f32[3]), y.1)":                                   "y has no output 1",
		"Add(Relu(f32[3]), f32[4])":                                      "shapes [3] and [4] do not broadcast",
		"Relu(aten::relu(x: f32[3]))":                                    "no plugin has a shape rule for aten::relu",
		"aten::cat([Relu(x: f32[3])])":                                   "only ONNX nodes can be nested",
		"Reshape(Relu(f32[6]), i64[1]=[6], shape=[6])":                   "the input shape of Reshape twice",
		"If(bool[], then_branch=y: Relu(x: f32[3]), else_branch=Neg(y))": "a name given earlier",
		"Concat(a: f32[3])":                                              "needs its attribute axis",
		"com.acme::Gate(x: f32[3])":                                      "no plugin has a shape rule",
		"aten::relu(x: f32[3]) \x1b[2J trailer":                          `\x1b[2J`,
	} {
		_, stderr := s.run(1, "plugin", "try", call)
		s.wantText(stderr, want)
	}
	stdout, _ := s.run(1, "plugin", "try", "--json", "--opset", "8", "Relu(x: f32[3])")
	s.wantText(stdout, `"summary": "the opset is 8`)
	stdout, _ = s.run(0, "plugin", "try", "--opset", "4", "--rule", "single_operand", "Sum(x: f32[3])")
	s.wantText(stdout, "rule single_operand of plugin opset9 applied")
	_, stderr := s.run(1, "plugin", "try", "--opset", "4", "--rule", "cast_like", "Sum(x: f32[3])")
	s.wantText(stderr, "no rewrite rule named cast_like is asked at opset 4")
	s.run(1, "plugin", "try", "--set", "absent.key=1", "Relu(x: f32[3])")
	s.run(2, "plugin", "try", "--set", "key", "Relu(x: f32[3])")
}
