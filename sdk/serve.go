package sdk

import (
	"context"
	"io"
	"os"
	"runtime"
	"strconv"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/wire"
)

// Version is the version of opdock that this SDK belongs to.
const Version = "0.1.0"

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
	// Little is live between calls, so the collector would run every few of them. Untouched memory puts it off at no cost.
	defer runtime.KeepAlive(make([]byte, 8<<20))
	go exitWithHost()
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: wire.Handshake(),
		Plugins:         wire.Plugins(service{p}),
		Logger:          hclog.NewNullLogger(),
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			// Standing workers keep their grown stacks, which a goroutine per call would grow again each time.
			workers := grpc.NumStreamWorkers(uint32(runtime.GOMAXPROCS(0)))
			return grpc.NewServer(append(options, grpc.MaxRecvMsgSize(wire.MaxMessage), workers)...)
		},
	})
}

// exitWithHost ends the process when the host's end of the lifeline closes, as it does even on SIGKILL.
func exitWithHost() {
	fd, err := strconv.Atoi(os.Getenv(wire.LifelineEnv))
	if err != nil {
		return
	}
	_, _ = io.Copy(io.Discard, os.NewFile(uintptr(fd), "lifeline"))
	os.Exit(0)
}

type service struct{ Plugin }

func (s service) Describe(context.Context, *wire.DescribeRequest) (*wire.Description, error) {
	d := &wire.Description{Name: s.Name, Version: s.Version, Rules: make([]*wire.Rule, len(s.Rules))}
	for i, r := range s.Rules {
		d.Rules[i] = r.describe()
	}
	return d, nil
}

func (s service) Ask(ctx context.Context, batch *wire.Questions) (*wire.Answers, error) {
	var decoder wire.Decoder
	answers := make([]*wire.Answer, len(batch.GetQuestions()))
	for i, question := range batch.GetQuestions() {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		switch q := question.GetKind().(type) {
		case *wire.Question_Lower:
			answers[i] = lower.Answer(s.rule(q.Lower.GetRule()).lowering, q.Lower, batch.GetSettings(), &decoder)
		case *wire.Question_Alias:
			answers[i] = lower.AnswerAlias(s.rule(q.Alias.GetRule()).lowering, q.Alias, batch.GetSettings(), &decoder)
		case *wire.Question_Infer:
			rule := func(index int32) shape.Func { return s.rule(index).shape }
			answers[i] = &wire.Answer{Kind: &wire.Answer_Infer{Infer: shape.Answer(q.Infer, rule, batch.GetSettings(), &decoder)}}
		default:
			return nil, status.Error(codes.Unimplemented, "a question of a kind that this plugin's SDK does not know")
		}
	}
	return &wire.Answers{Answers: answers}, nil
}

// rule returns a rule without functions for a bad index, which the callers report.
func (s service) rule(index int32) *Rule {
	if index < 0 || int(index) >= len(s.Rules) {
		return &Rule{}
	}
	return &s.Rules[index]
}
