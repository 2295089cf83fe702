package temporalclient

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// namespaceHeader is the header by which Temporal Cloud routes calls that use an API key.
const namespaceHeader = "temporal-namespace"

// intercept is a gRPC interceptor that adds the cause and fix to every error that it can diagnose, including the errors
// of a worker's polls. It keeps the error's code and details, which the SDK uses to decide on retries.
func (s *Settings) intercept(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	// The SDK sets the header only if the request has a namespace field. Its first call and its health check have none.
	if headers, _ := metadata.FromOutgoingContext(ctx); len(headers.Get(namespaceHeader)) == 0 {
		ctx = metadata.AppendToOutgoingContext(ctx, namespaceHeader, s.Options.Namespace)
	}
	err := invoke(ctx, method, request, reply, conn, options...)
	if err == nil {
		s.anyCallSucceeded.Store(true)
		return nil
	}
	grpcStatus := status.Convert(err).Proto()
	if s.apiKey != "" { // a proxy may echo the key that it refuses
		grpcStatus.Message = strings.ReplaceAll(grpcStatus.Message, s.apiKey, "[key]")
	}
	if diagnosis, known := s.diagnose(err); known {
		grpcStatus.Message = fmt.Sprintf("%s. %s (%s)", diagnosis.Cause, diagnosis.Fix, grpcStatus.Message)
	}
	return status.ErrorProto(grpcStatus)
}
