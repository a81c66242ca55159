// Package wire is the protocol between the host and a plugin: the messages of plugin.proto, the gRPC
// service, the line and the go-plugin handshake. Authors of Go plugins never need it.
package wire

//go:generate go run ../internal/protogen .. wire/plugin.proto

import (
	"context"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
)

const (
	// Version is the protocol's version, which the handshake checks.
	Version = 1
	// MaxMessage is the size limit of a request or a reply, in bytes.
	MaxMessage = 256 << 20
	// LifelineEnv names the environment variable that gives the file descriptor of a pipe from the host.
	// A plugin exits when the pipe closes, so that it never outlives the host.
	LifelineEnv = "OPDOCK_LIFELINE_FD"
	// LineEnv names the one that gives the file descriptor of the plugin's line.
	LineEnv = "OPDOCK_LINE_FD"
	// PluginName is the name under which go-plugin dispenses the service.
	PluginName = "rules"

	serviceName = "opdock.v1.Plugin"
)

// Handshake returns what host and plugin must agree on.
func Handshake() plugin.HandshakeConfig {
	return plugin.HandshakeConfig{ProtocolVersion: Version, MagicCookieKey: "OPDOCK_PLUGIN", MagicCookieValue: "operator-rules"}
}

// Service is the Plugin service of plugin.proto, on either side of the connection.
type Service interface {
	Describe(context.Context, *DescribeRequest) (*Description, error)
	Ask(context.Context, *Questions) (*Answers, error)
}

// Plugins returns the go-plugin set that serves impl. The host passes nil, and is dispensed a Service.
func Plugins(impl Service) plugin.PluginSet {
	return plugin.PluginSet{PluginName: &grpcPlugin{impl: impl}}
}

type grpcPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	impl Service
}

func (p *grpcPlugin) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error {
	s.RegisterService(&grpc.ServiceDesc{
		ServiceName: serviceName,
		HandlerType: (*Service)(nil),
		Methods:     []grpc.MethodDesc{method("Describe", p.impl.Describe), method("Ask", p.impl.Ask)},
	}, p.impl)
	return nil
}

func method[In, Out any](name string, call func(context.Context, *In) (*Out, error)) grpc.MethodDesc {
	return grpc.MethodDesc{
		MethodName: name,
		Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			in := new(In)
			if err := decode(in); err != nil {
				return nil, err
			}
			return call(ctx, in)
		},
	}
}

func (*grpcPlugin) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return client{conn}, nil
}

type client struct{ conn *grpc.ClientConn }

func (c client) Describe(ctx context.Context, in *DescribeRequest) (*Description, error) {
	out := new(Description)
	return out, c.invoke(ctx, "Describe", in, out)
}

func (c client) Ask(ctx context.Context, in *Questions) (*Answers, error) {
	out := new(Answers)
	return out, c.invoke(ctx, "Ask", in, out)
}

func (c client) invoke(ctx context.Context, method string, in, out any) error {
	return c.conn.Invoke(ctx, "/"+serviceName+"/"+method, in, out, grpc.MaxCallRecvMsgSize(MaxMessage))
}
