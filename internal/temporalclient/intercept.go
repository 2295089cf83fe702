package temporalclient

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// namespaceHeader is what Temporal Cloud routes by, at the endpoints for API keys.
const namespaceHeader = "temporal-namespace"

// intercept has the errors of all calls, a worker's polls among them, name their cause and its fix where those are known.
// It keeps an error's code and details, by which the SDK decides what to retry.
func (s *Settings) intercept(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	// The SDK sets the header only for a request that has a namespace, which its first call and a health check have not.
	if headers, _ := metadata.FromOutgoingContext(ctx); len(headers.Get(namespaceHeader)) == 0 {
		ctx = metadata.AppendToOutgoingContext(ctx, namespaceHeader, s.Options.Namespace)
	}
	err := invoke(ctx, method, request, reply, conn, options...)
	if err == nil {
		s.anyCallSucceeded.Store(true)
		return nil
	}
	grpcStatus := status.Convert(err).Proto()
	if s.apiKey != "" { // a proxy may echo what it refuses
		grpcStatus.Message = strings.ReplaceAll(grpcStatus.Message, s.apiKey, "[key]")
	}
	if diagnosis, known := s.diagnose(err); known {
		grpcStatus.Message = fmt.Sprintf("%s. %s (%s)", diagnosis.Cause, diagnosis.Fix, grpcStatus.Message)
	}
	return status.ErrorProto(grpcStatus)
}
