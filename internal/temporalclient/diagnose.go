package temporalclient

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"go.temporal.io/api/serviceerror"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Diagnosis is the cause of a problem with Temporal, and what a person can do about it.
type Diagnosis struct{ Cause, Fix string }

// Explain diagnoses an error from a client with these settings. An unknown error gets general advice.
func (s *Settings) Explain(err error) Diagnosis {
	if diagnosis, known := s.diagnose(err); known {
		return diagnosis
	}
	return Diagnosis{err.Error(),
		"Check that Temporal runs, that TEMPORAL_ADDRESS is the host:port of its frontend, and that the network lets Decant through."}
}

func (s *Settings) diagnose(err error) (diagnosis Diagnosis, known bool) {
	if _, missing := errors.AsType[*serviceerror.NamespaceNotFound](err); missing {
		return Diagnosis{"Temporal has no namespace " + s.Options.Namespace,
			"Correct TEMPORAL_NAMESPACE, or run `temporal operator namespace create --namespace " + s.Options.Namespace + " --retention 30d`."}, true
	}
	switch grpcStatus := serviceerror.ToStatus(err); grpcStatus.Code() {
	case codes.PermissionDenied, codes.Unauthenticated:
		return s.diagnoseRefusal(), true
	case codes.Unavailable:
		return s.diagnoseConnection(grpcStatus.Message())
	}
	return Diagnosis{}, false
}

// diagnoseRefusal explains a denied call. It cannot distinguish an invalid API key from a valid key for another
// namespace, since Temporal gives the same answer to both.
func (s *Settings) diagnoseRefusal() Diagnosis {
	namespace := s.Options.Namespace
	const rights = " has write permission on TEMPORAL_NAMESPACE, which on Temporal Cloud ends in the account's id."
	switch {
	case s.apiKey != "":
		return Diagnosis{"Temporal refuses the API key for namespace " + namespace,
			"Check that TEMPORAL_API_KEY has not expired, and that its owner" + rights}
	case s.clientCertificateLeaf() != nil:
		return Diagnosis{"Temporal refuses the client certificate for namespace " + namespace, "Check that the certificate's subject" + rights}
	}
	return Diagnosis{"Temporal refuses calls without credentials for namespace " + namespace, "Set TEMPORAL_API_KEY, or " + keyPairVariables + "."}
}

const keyPairVariables = "TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH"

// These patterns recognize connection errors by their text, because gRPC does not keep the original error's type.
var (
	notGRPC   = regexp.MustCompile(`looked like an HTTP/1\.1 header`)
	notTLS    = regexp.MustCompile(`first record does not look like a TLS handshake`)
	wrongName = regexp.MustCompile(`x509: (certificate is (not )?valid for|cannot validate certificate for)`)
	wrongCA   = regexp.MustCompile(`x509: (certificate signed by unknown authority|.* is not trusted)`)
	// closedBeforeGRPC matches a connection that the server accepted, and then closed before it sent any gRPC frame.
	closedBeforeGRPC = regexp.MustCompile(`remote error: tls|(server|client) preface|initial settings frame|write: (broken pipe|connection reset)`)
)

func (s *Settings) diagnoseConnection(message string) (diagnosis Diagnosis, known bool) {
	switch leaf := s.clientCertificateLeaf(); {
	case notGRPC.MatchString(message):
		return Diagnosis{"the address answers in HTTP/1.1, as Temporal's web UI does",
			"Give TEMPORAL_ADDRESS the frontend's gRPC port, usually 7233."}, true
	case notTLS.MatchString(message):
		return Diagnosis{"the address does not speak TLS, which an API key or any TEMPORAL_TLS_* variable turns on",
			"Check TEMPORAL_ADDRESS, or set TEMPORAL_TLS=false."}, true
	case wrongName.MatchString(message):
		return Diagnosis{"Temporal's certificate is for another name", "Set TEMPORAL_TLS_SERVER_NAME to a name in that certificate."}, true
	case wrongCA.MatchString(message):
		return Diagnosis{"Temporal's certificate is from an authority that is not trusted",
			"Set TEMPORAL_TLS_SERVER_CA_CERT_PATH to the CA that signed it, or unset it for a public CA such as Temporal Cloud's."}, true
	case !closedBeforeGRPC.MatchString(message): // no diagnosis: the cases below need a connection that the server closed
	case leaf == nil && s.anyCallSucceeded.Load(): // no diagnosis: these settings worked before, so Temporal is restarting
	case s.tlsConfig() == nil:
		return Diagnosis{"the server hung up on a connection without TLS",
			"If it expects TLS, set TEMPORAL_TLS=true, or the variables for a client certificate or an API key."}, true
	case !s.certificateRequested.Load(): // no diagnosis: the server never asked for a client certificate
	case leaf == nil:
		return Diagnosis{"Temporal asks for a client certificate, and none is set", "Set " + keyPairVariables + "."}, true
	case time.Now().After(leaf.NotAfter):
		return Diagnosis{"the client certificate expired at " + leaf.NotAfter.UTC().Format(time.RFC3339),
			"Renew it. Its files are read again at the next attempt."}, true
	default:
		return Diagnosis{fmt.Sprintf("Temporal hung up on the client certificate %s, issued by %s", leaf.Subject, leaf.Issuer),
			"Use a certificate for client authentication from a CA that Temporal trusts, or add this CA to Temporal's trusted CAs."}, true
	}
	return Diagnosis{}, false
}

// namespaceHeader is the header by which Temporal Cloud routes calls that use an API key.
const namespaceHeader = "temporal-namespace"

// intercept is a gRPC interceptor that adds the cause and fix to every error that it can diagnose, including errors
// from polling the task queue. It keeps the error's code and details, which the SDK uses to decide on retries. It also
// adds namespaceHeader to the calls that lack it.
func (s *Settings) intercept(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	// The SDK sets the header only if the request has a namespace field. The SDK's first call and its health check have
	// no such field.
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
