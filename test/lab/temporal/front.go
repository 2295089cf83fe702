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

// Demands are what a Front asks of its callers.
type Demands struct {
	// ClientCAs, if set, must have signed the caller's certificate.
	ClientCAs *x509.CertPool
	// APIKey, if set, must come with every call, beside the header temporal-namespace with Namespace.
	APIKey, Namespace string
}

// Front ends TLS before a Temporal that cannot, as the development server cannot. Like Temporal Cloud
// it refuses ORDER BY in a listing. It serves the workflow service alone.
type Front struct {
	Address string

	server   *grpc.Server
	upstream *grpc.ClientConn

	mutex       sync.Mutex
	demands     Demands
	connections []net.Conn
	methods     []string
}

// StartFront serves on loopback, under the certificate, for the Temporal at upstream.
func StartFront(upstream string, certificate pki.Pair, demands Demands) (*Front, error) {
	own, err := certificate.TLS()
	if err != nil {
		return nil, err
	}
	f := &Front{demands: demands}
	if f.upstream, err = grpc.NewClient(upstream, grpc.WithTransportCredentials(insecure.NewCredentials())); err != nil {
		return nil, err
	}
	service, err := proxy.NewWorkflowServiceProxyServer(proxy.WorkflowServiceProxyOptions{Client: workflowservice.NewWorkflowServiceClient(f.upstream)})
	if err != nil {
		return nil, errors.Join(err, f.upstream.Close())
	}
	listener, err := net.Listen("tcp", host+":0")
	if err != nil {
		return nil, errors.Join(err, f.upstream.Close())
	}
	greet := func(hello *tls.ClientHelloInfo) (*tls.Config, error) { return f.greet(hello.Conn, own), nil }
	f.Address = listener.Addr().String()
	f.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{GetConfigForClient: greet})), grpc.UnaryInterceptor(f.admit))
	workflowservice.RegisterWorkflowServiceServer(f.server, service)
	go func() { _ = f.server.Serve(listener) }() // it ends with Close
	return f, nil
}

// Close stops the front, and leaves its Temporal running.
func (f *Front) Close() {
	f.server.Stop()
	_ = f.upstream.Close()
}

// Demand changes the demands and cuts every connection, as a restart would.
func (f *Front) Demand(demands Demands) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, connection := range f.connections {
		_ = connection.Close()
	}
	f.demands, f.connections = demands, nil
}

// Methods names the calls that were let through, each once and sorted.
func (f *Front) Methods() []string {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Sorted(slices.Values(f.methods))
}

func (f *Front) greet(connection net.Conn, own tls.Certificate) *tls.Config {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.connections = append(f.connections, connection)
	config := &tls.Config{Certificates: []tls.Certificate{own}, ClientCAs: f.demands.ClientCAs}
	if config.ClientCAs != nil {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return config
}

func (f *Front) admit(ctx context.Context, request any, info *grpc.UnaryServerInfo, forward grpc.UnaryHandler) (any, error) {
	if err := f.judge(ctx, request, info.FullMethod[strings.LastIndex(info.FullMethod, "/")+1:]); err != nil {
		return nil, serviceerror.ToStatus(err).Err()
	}
	return forward(ctx, request)
}

func (f *Front) judge(ctx context.Context, request any, method string) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	has := func(header, value string) bool {
		return slices.Equal(metadata.ValueFromIncomingContext(ctx, header), []string{value})
	}
	if d := f.demands; d.APIKey != "" && (!has("authorization", "Bearer "+d.APIKey) || !has("temporal-namespace", d.Namespace)) {
		return serviceerror.NewPermissionDenied("Request unauthorized.", "") // all that Temporal's authorizer tells
	}
	if listing, lists := request.(*workflowservice.ListWorkflowExecutionsRequest); lists && strings.Contains(strings.ToUpper(listing.GetQuery()), "ORDER BY") {
		return serviceerror.NewInvalidArgument("ORDER BY is not supported")
	}
	if !slices.Contains(f.methods, method) {
		f.methods = append(f.methods, method)
	}
	return nil
}
