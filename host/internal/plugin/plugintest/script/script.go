// Package script tells the scripted test plugin how to behave. A script is appended to the plugin's
// program, so one build gives any number of different files.
package script

// Marker comes between the program and its script, which is JSON.
const Marker = "\n#script\n"

// Script describes one plugin.
type Script struct {
	Version string
	// Start is a way to misbehave at the start: "exit", "hang", "wait:PATH", "newer" (another protocol version),
	// "chatter" (output that go-plugin's own host cannot take) or "fork" (leave a child that holds the pipes).
	Start string
	// Raw serves the protocol without the SDK, and ignores the lifeline. Each question's fresh prefix says what
	// to do: "crash", "hang", "silent" (no answer), "alias" (an answer of that kind), or "wait:PATH" (make PATH.in,
	// then wait for PATH). Otherwise the answer is a failure whose message is an Echo.
	// Settings that are a Replay come before all that.
	Raw   bool
	Rules []Rule
	// Samples names rules of the plugin's samples.go to serve as well.
	Samples []string
}

// Rule describes one rule.
type Rule struct {
	Op      string
	Shape   bool
	Since   int
	Setting string
	// Pattern, for a raw plugin, makes it a rule that simplifies. It is an encoded wire.Rule that has only a pattern.
	Pattern []byte
	// Do is what a lowering rule does: "crash", "hang", "wait:PATH" and then decline, or emit this unary ONNX operator.
	// A shape rule can also "panic", and otherwise gives the fact of its input.
	Do string
}

// Echo is what a raw plugin tells of a question.
type Echo struct {
	Version, Settings, Fresh string
	PID, Child, Batch        int
	Env                      []string
}

// Replay is the settings that make a raw plugin give set answers.
type Replay struct {
	// Answers is an encoded wire.Answers. A question gets the first of its kind or, if it follows a question
	// of the rule's own, the last.
	Answers []byte
}
