// Command scripted is a plugin for tests, which does what the script at the end of its own file says.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/wire"
)

func main() {
	s := raw{Script: read()}
	handshake := wire.Handshake()
	switch s.Start {
	case "exit":
		fmt.Fprintln(os.Stderr, "the licence has expired")
		os.Exit(3)
	case "newer":
		handshake.ProtocolVersion++
	case "chatter":
		s.stdout = os.Stdout
		fmt.Fprintln(os.Stderr, `{"@message":1}`+"\n\x1b[2Jcleared")
	case "fork":
		child := exec.Command("sleep", "600")
		child.Stdout, child.Stderr = os.Stdout, os.Stderr
		check(child.Start())
		s.child = child.Process.Pid
	default:
		act(s.Start)
	}
	if s.Raw {
		plugin.Serve(&plugin.ServeConfig{
			HandshakeConfig: handshake, Plugins: wire.Plugins(s), Logger: hclog.NewNullLogger(),
			GRPCServer: func([]grpc.ServerOption) *grpc.Server { return grpc.NewServer(grpc.MaxRecvMsgSize(wire.MaxMessage)) },
		})
		return
	}
	var rules []sdk.Rule
	for _, r := range s.Rules {
		if r.Shape {
			rules = append(rules, sdk.Shape(r.Op, func(n *shape.Node) {
				if act(r.Do); r.Do == "panic" {
					panic("told to panic")
				}
				shape.LikeInput(n)
			}))
			continue
		}
		rules = append(rules, sdk.Lower(r.Op, func(b *lower.Builder, c lower.Call) lower.Value {
			if act(r.Do) {
				b.Decline("it only waits")
			}
			return b.Op(r.Do, c.Tensor("self"))
		}))
	}
	for _, rule := range samples() {
		if slices.Contains(s.Samples, rule.Op()) {
			rules = append(rules, rule)
		}
	}
	sdk.Serve(sdk.Plugin{Name: "scripted", Version: s.Version, Rules: rules})
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func read() (s script.Script) {
	path, err := os.Executable()
	check(err)
	self, err := os.Open(path)
	check(err)
	info, err := self.Stat()
	check(err)
	tail := make([]byte, 4096)
	_, err = self.ReadAt(tail, info.Size()-int64(len(tail)))
	check(err)
	check(json.Unmarshal(tail[bytes.LastIndex(tail, []byte(script.Marker))+len(script.Marker):], &s))
	return s
}

// act misbehaves as told, and reports whether it waited.
func act(what string) bool {
	switch what {
	case "crash":
		go func() { panic("told to crash") }()
		fallthrough
	case "hang":
		time.Sleep(time.Hour)
	}
	path, waits := strings.CutPrefix(what, "wait:")
	if waits {
		check(os.WriteFile(path+".in", nil, 0o600))
		for _, err := os.Stat(path); err != nil; _, err = os.Stat(path) {
			time.Sleep(time.Millisecond)
		}
	}
	return waits
}

type raw struct {
	script.Script
	child  int
	stdout *os.File // the process's own, which go-plugin replaces
}

func (r raw) Describe(context.Context, *wire.DescribeRequest) (*wire.Description, error) {
	d := &wire.Description{Name: "scripted", Version: r.Version}
	for _, rule := range r.Rules {
		described := &wire.Rule{Kind: wire.RuleKind_RULE_KIND_LOWER, Op: rule.Op, Since: int32(rule.Since), Setting: rule.Setting}
		if rule.Shape {
			described.Kind = wire.RuleKind_RULE_KIND_SHAPE
		} else if rule.Pattern != nil {
			described.Kind = wire.RuleKind_RULE_KIND_SIMPLIFY
			check(proto.UnmarshalOptions{Merge: true}.Unmarshal(rule.Pattern, described))
		}
		d.Rules = append(d.Rules, described)
	}
	return d, nil
}

func (r raw) Ask(_ context.Context, batch *wire.Questions) (*wire.Answers, error) {
	if r.stdout != nil {
		fmt.Fprintln(r.stdout, strings.Repeat("long ", 100_000))
		fmt.Println("debugging")
	}
	reply := &wire.Answers{}
	var replay script.Replay
	_ = json.Unmarshal([]byte(batch.GetSettings()), &replay) // most tests give no settings
	for _, q := range batch.GetQuestions() {
		if replay.Answers != nil {
			reply.Answers = append(reply.Answers, replayed(replay, q))
			continue
		}
		fresh := q.GetLower().GetFresh()
		act(fresh)
		echo, err := json.Marshal(script.Echo{
			Version: r.Version, Settings: batch.GetSettings(), Fresh: fresh[:min(len(fresh), 200)],
			PID: os.Getpid(), Child: r.child, Batch: len(batch.GetQuestions()), Env: os.Environ(),
		})
		check(err)
		switch fresh {
		case "silent":
		case "alias":
			reply.Answers = append(reply.Answers, &wire.Answer{Kind: &wire.Answer_Alias{}})
		default:
			reply.Answers = append(reply.Answers, &wire.Answer{Kind: &wire.Answer_Failure{Failure: &wire.Failure{Message: string(echo)}}})
		}
	}
	return reply, nil
}

func replayed(replay script.Replay, q *wire.Question) *wire.Answer {
	var all wire.Answers
	check(proto.Unmarshal(replay.Answers, &all))
	follows := q.GetLower().GetSteps() > 0 || len(q.GetInfer().GetSubgraphs()) > 0
	chosen := &wire.Answer{Kind: &wire.Answer_Lower{}}
	if q.GetInfer() != nil {
		chosen.Kind = &wire.Answer_Infer{}
	}
	for _, answer := range all.GetAnswers() {
		if q.GetLower() != nil && answer.GetLower() != nil || q.GetInfer() != nil && answer.GetInfer() != nil {
			if chosen = answer; !follows {
				break
			}
		}
	}
	if follows && chosen.GetLower() != nil {
		chosen.GetLower().Asks = false // or it would ask until the host's limit, which takes long
	}
	return chosen
}
