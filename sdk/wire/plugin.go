// Package wire is the protocol between the host and a plugin: the messages of plugin.proto, the gRPC
// service and the go-plugin handshake. Authors of Go plugins never need it.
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
	// LifelineEnv names the environment variable that gives the file descriptor of a connection to the host.
	// A plugin exits when that closes, so that it never outlives the host.
	LifelineEnv = "OPDOCK_LIFELINE_FD"
	// PluginName is the name under which go-plugin dispenses the service.
	PluginName = "rules"
)

// Handshake returns what host and plugin must agree on.
func Handshake() plugin.HandshakeConfig {
	return plugin.HandshakeConfig{ProtocolVersion: Version, MagicCookieKey: "OPDOCK_PLUGIN", MagicCookieValue: "operator-rules"}
}

// Plugins returns the go-plugin set that serves impl. The host passes nil, and is dispensed a PluginClient.
func Plugins(impl PluginServer) plugin.PluginSet {
	return plugin.PluginSet{PluginName: &grpcPlugin{impl: impl}}
}

type grpcPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	impl PluginServer
}

func (p *grpcPlugin) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error {
	RegisterPluginServer(s, p.impl)
	return nil
}

func (*grpcPlugin) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return NewPluginClient(conn), nil
}

// Window is the flow-control window of both ends. A fixed one spares the pings by which gRPC would size it,
// each of which wakes both processes again.
const Window = 16 << 20
