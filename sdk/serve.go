package sdk

import (
	"context"
	"io"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/wire"
)

// Version is the version of opdock that this SDK belongs to.
const Version = "0.2.0"

// Plugin is a named list of rules.
type Plugin struct {
	// Name is the plugin's name. Give its file the same one: the configuration and messages go by that.
	Name string
	// Version is the plugin's own, for "opdock status".
	Version string
	Rules   []Rule
}

// Serve answers the host that started this program, and returns when the host stops it.
func Serve(p Plugin) {
	// The heap is so small between calls that the garbage collector would run every few of them.
	// A ballast makes it run less often, and costs nothing since its pages are never touched.
	defer runtime.KeepAlive(make([]byte, 8<<20))
	go exitWithHost()
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: wire.Handshake(),
		Plugins:         wire.Plugins(&service{Plugin: p}),
		Logger:          hclog.NewNullLogger(),
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			// A pool of workers saves growing a new goroutine's stack for each call.
			workers := grpc.NumStreamWorkers(uint32(runtime.GOMAXPROCS(0)))
			return grpc.NewServer(append(options, grpc.MaxRecvMsgSize(wire.MaxMessage), workers,
				grpc.StaticStreamWindowSize(wire.Window), grpc.StaticConnWindowSize(wire.Window))...)
		},
	})
}

// exitWithHost ends the process when the host's end of the lifeline closes, as it does even on SIGKILL.
func exitWithHost() {
	fd, err := strconv.Atoi(os.Getenv(wire.LifelineEnv))
	if err != nil {
		return
	}
	_, _ = io.Copy(io.Discard, lifeline(fd))
	os.Exit(0)
}

// lifeline returns a file whose reads wait in Go's poller, and not in a system call. A garbage collection that starts
// just as a goroutine enters a system call can stop the whole program until that call returns.
func lifeline(fd int) *os.File {
	syscall.CloseOnExec(fd)
	_ = syscall.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), "lifeline")
}

type service struct {
	Plugin
	latest atomic.Pointer[request]
}

// request is what the calls of one export or inference share.
type request struct {
	id      uint64
	decoder wire.Decoder
}

func (s *service) Describe(context.Context, *wire.DescribeRequest) (*wire.Description, error) {
	d := &wire.Description{Name: s.Name, Version: s.Version, Rules: make([]*wire.Rule, len(s.Rules))}
	for i, r := range s.Rules {
		d.Rules[i] = r.describe()
	}
	return d, nil
}

func (s *service) decoder(id uint64) *wire.Decoder {
	r := s.latest.Load()
	if r == nil || r.id != id {
		r = &request{id: id}
		s.latest.Store(r)
	}
	return &r.decoder
}

func (s *service) Ask(ctx context.Context, batch *wire.Questions) (*wire.Answers, error) {
	decoder := s.decoder(batch.GetRequest())
	answers := make([]*wire.Answer, len(batch.GetQuestions()))
	for i, question := range batch.GetQuestions() {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		switch q := question.GetKind().(type) {
		case *wire.Question_Lower:
			answers[i] = lower.Answer(s.rule(q.Lower.GetRule()).lowering, q.Lower, batch.GetSettings(), decoder)
		case *wire.Question_Alias:
			answers[i] = lower.AnswerAlias(s.rule(q.Alias.GetRule()).lowering, q.Alias, batch.GetSettings(), decoder)
		case *wire.Question_Infer:
			answers[i] = &wire.Answer{Kind: &wire.Answer_Infer{Infer: shape.Answer(q.Infer, s.shapeRule, batch.GetSettings(), decoder)}}
		case *wire.Question_Fold:
			answers[i] = &wire.Answer{Kind: &wire.Answer_Fold{Fold: shape.AnswerFold(q.Fold, s.shapeRule, batch.GetSettings(), decoder)}}
		default:
			unknown := &wire.Failure{Kind: wire.FailureKind_FAILURE_KIND_BUG, Message: "its SDK does not know this kind of question"}
			answers[i] = &wire.Answer{Kind: &wire.Answer_Failure{Failure: unknown}}
		}
	}
	return &wire.Answers{Answers: answers}, nil
}

func (s *service) shapeRule(index int32) shape.Func { return s.rule(index).shape }

// rule returns a rule without functions for a bad index, which the callers report.
func (s *service) rule(index int32) *Rule {
	if index < 0 || int(index) >= len(s.Rules) {
		return &Rule{}
	}
	return &s.Rules[index]
}
