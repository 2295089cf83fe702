package temporal

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"

	"go.temporal.io/api/proxy"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/decant/decant/test/lab/pki"
)

// AuthRequirements are the credentials that a TLSProxy requires of its clients.
type AuthRequirements struct {
	// ClientCAs, if set, must have signed the client's certificate.
	ClientCAs *x509.CertPool
	// APIKey, if set, must be sent with every call. The header temporal-namespace must then equal Namespace.
	APIKey, Namespace string
}

// TLSProxy terminates TLS in front of Temporal's development server, which does not support TLS. Like Temporal Cloud,
// the proxy rejects ORDER BY in a list query. It serves only the gRPC service WorkflowService.
type TLSProxy struct {
	Address string

	server   *grpc.Server
	upstream *grpc.ClientConn

	mu           sync.Mutex
	requirements AuthRequirements
	connections  []net.Conn
	methods      []string
}

// StartTLSProxy starts a proxy on loopback that presents the certificate and forwards to the Temporal at upstream.
func StartTLSProxy(upstream string, certificate pki.Pair, requirements AuthRequirements) (*TLSProxy, error) {
	serverCert, err := certificate.TLS()
	if err != nil {
		return nil, err
	}
	p := &TLSProxy{requirements: requirements}
	if p.upstream, err = grpc.NewClient(upstream, grpc.WithTransportCredentials(insecure.NewCredentials())); err != nil {
		return nil, err
	}
	service, err := proxy.NewWorkflowServiceProxyServer(proxy.WorkflowServiceProxyOptions{Client: workflowservice.NewWorkflowServiceClient(p.upstream)})
	if err != nil {
		return nil, errors.Join(err, p.upstream.Close())
	}
	listener, err := net.Listen("tcp", host+":0")
	if err != nil {
		return nil, errors.Join(err, p.upstream.Close())
	}
	configForClient := func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		return p.tlsConfigFor(hello.Conn, serverCert), nil
	}
	p.Address = listener.Addr().String()
	p.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{GetConfigForClient: configForClient})), grpc.UnaryInterceptor(p.intercept))
	workflowservice.RegisterWorkflowServiceServer(p.server, service)
	go func() { _ = p.server.Serve(listener) }() // ends only through Close
	return p, nil
}

// Close stops the proxy. The Temporal behind it keeps running.
func (p *TLSProxy) Close() {
	p.server.Stop()
	_ = p.upstream.Close()
}

// SetRequirements changes the required credentials. It also closes every connection, as a restart of the server would.
func (p *TLSProxy) SetRequirements(requirements AuthRequirements) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, connection := range p.connections {
		_ = connection.Close()
	}
	p.requirements, p.connections = requirements, nil
}

// Methods returns the distinct names of the methods that were forwarded, sorted.
func (p *TLSProxy) Methods() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(slices.Values(p.methods))
}

func (p *TLSProxy) tlsConfigFor(connection net.Conn, serverCert tls.Certificate) *tls.Config {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.connections = append(p.connections, connection)
	config := &tls.Config{Certificates: []tls.Certificate{serverCert}, ClientCAs: p.requirements.ClientCAs}
	if config.ClientCAs != nil {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return config
}

func (p *TLSProxy) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, forward grpc.UnaryHandler) (any, error) {
	if err := p.checkAndRecord(ctx, request, info.FullMethod[strings.LastIndex(info.FullMethod, "/")+1:]); err != nil {
		return nil, serviceerror.ToStatus(err).Err()
	}
	return forward(ctx, request)
}

// checkAndRecord returns an error if the request must be rejected. Otherwise it records the method for Methods.
func (p *TLSProxy) checkAndRecord(ctx context.Context, request any, method string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	has := func(header, value string) bool {
		return slices.Equal(metadata.ValueFromIncomingContext(ctx, header), []string{value})
	}
	if want := p.requirements; want.APIKey != "" && (!has("authorization", "Bearer "+want.APIKey) || !has("temporal-namespace", want.Namespace)) {
		return serviceerror.NewPermissionDenied("Request unauthorized.", "") // Temporal's authorizer gives no more detail than this
	}
	if listing, isList := request.(*workflowservice.ListWorkflowExecutionsRequest); isList && strings.Contains(strings.ToUpper(listing.GetQuery()), "ORDER BY") {
		return serviceerror.NewInvalidArgument("ORDER BY is not supported")
	}
	if !slices.Contains(p.methods, method) {
		p.methods = append(p.methods, method)
	}
	return nil
}
