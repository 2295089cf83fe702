package temporalclient

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/decant/decant/test/lab/pki"
	"github.com/decant/decant/test/lab/temporal"
	"github.com/decant/decant/upgrade"
)

const (
	apiKey    = "sesameopen4711"
	namespace = "decant.a1b2c"
	// echoingNamespace is a namespace whose refusal quotes the caller's authorization header.
	echoingNamespace = "echoing"
	serverName       = "temporal.test"
)

// fakeTemporal is a plaintext Temporal server with one namespace.
type fakeTemporal struct {
	workflowservice.UnimplementedWorkflowServiceServer
}

func (fakeTemporal) GetSystemInfo(context.Context, *workflowservice.GetSystemInfoRequest) (*workflowservice.GetSystemInfoResponse, error) {
	return &workflowservice.GetSystemInfoResponse{}, nil
}

func (fakeTemporal) DescribeNamespace(ctx context.Context, request *workflowservice.DescribeNamespaceRequest) (*workflowservice.DescribeNamespaceResponse, error) {
	switch request.GetNamespace() {
	case namespace:
		return &workflowservice.DescribeNamespaceResponse{}, nil
	case echoingNamespace:
		return nil, status.Errorf(codes.Unauthenticated, "bad token %s", metadata.ValueFromIncomingContext(ctx, "authorization"))
	}
	return nil, serviceerror.ToStatus(serviceerror.NewNamespaceNotFound(request.GetNamespace())).Err()
}

// fixture serves a fakeTemporal in three ways: in plaintext, behind mutual TLS, and behind TLS with an API key.
type fixture struct {
	t             *testing.T
	ca, otherCA   *pki.Authority
	client        pki.Pair
	plain         string
	mutual, byKey *temporal.TLSProxy
}

// variables are TEMPORAL_* variables, without that prefix.
type variables map[string]string

func (v variables) with(changes variables) variables {
	for name, value := range changes {
		v[name] = value
		if value == "" {
			delete(v, name)
		}
	}
	return v
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newFixture(t *testing.T) *fixture {
	s := &fixture{t: t, ca: must(pki.NewAuthority("ours")), otherCA: must(pki.NewAuthority("theirs"))}
	s.client = must(s.ca.IssueClientCert("decant"))
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	workflowservice.RegisterWorkflowServiceServer(server, fakeTemporal{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	s.plain = listener.Addr().String()
	s.mutual = must(temporal.StartTLSProxy(s.plain, must(s.ca.IssueServerCert(serverName)), temporal.AuthRequirements{ClientCAs: s.ca.Pool()}))
	t.Cleanup(s.mutual.Close)
	s.byKey = must(temporal.StartTLSProxy(s.plain, must(s.ca.IssueServerCert("127.0.0.1")), temporal.AuthRequirements{APIKey: apiKey, Namespace: namespace}))
	t.Cleanup(s.byKey.Close)
	return s
}

func (s *fixture) file(content []byte) string {
	path := filepath.Join(s.t.TempDir(), "file")
	require.NoError(s.t, os.WriteFile(path, content, 0o600))
	return path
}

func (s *fixture) pair(pair pki.Pair) variables {
	return variables{"TLS_CLIENT_CERT_PATH": s.file(pair.Cert), "TLS_CLIENT_KEY_PATH": s.file(pair.Key)}
}

func (s *fixture) withCertificate() variables {
	return s.pair(s.client).with(variables{"ADDRESS": s.mutual.Address, "TLS_SERVER_CA_CERT_PATH": s.file(s.ca.Cert()), "TLS_SERVER_NAME": serverName})
}

func (s *fixture) withKey() variables {
	return variables{"ADDRESS": s.byKey.Address, "API_KEY": apiKey, "TLS_SERVER_CA_CERT_PATH": s.file(s.ca.Cert())}
}

// load calls Load with only the given variables set, so that the developer's own do not interfere.
func (s *fixture) load(t *testing.T, set variables) (*Settings, error) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "TEMPORAL_") {
			t.Setenv(name, "") // so that it is restored
			require.NoError(t, os.Unsetenv(name))
		}
	}
	for name, value := range (variables{"NAMESPACE": namespace, "CONFIG_FILE": os.DevNull}).with(set) {
		t.Setenv("TEMPORAL_"+name, value)
	}
	return Load(slog.New(slog.DiscardHandler))
}

func describeNamespace(ctx context.Context, temporal client.Client, settings *Settings) error {
	_, err := temporal.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: settings.Options.Namespace})
	return err
}

func dialAndDescribe(t *testing.T, settings *Settings) error {
	temporal, err := client.DialContext(t.Context(), settings.Options)
	if err != nil {
		return err
	}
	defer temporal.Close()
	return describeNamespace(t.Context(), temporal, settings)
}

func (s *fixture) requireNoSecret(t *testing.T, text string) {
	require.NotContains(t, text, apiKey[:6])
	require.NotContains(t, text, strings.Split(string(s.client.Key), "\n")[1])
	require.NotContains(t, text, base64.StdEncoding.EncodeToString(s.client.Key)[:40])
}

func expiredPair() pki.Pair {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{NotAfter: time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC)}
	return pki.Pair{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))}),
		Key:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}
}

func TestEachAuthenticationMethodWorks(t *testing.T) {
	s := newFixture(t)
	for name, c := range map[string]struct {
		set                   variables
		credentials, weakness string
	}{
		"plaintext":              {variables{"ADDRESS": s.plain}, "no credentials", ""},
		"a certificate in files": {s.withCertificate(), "the client certificate CN=decant", ""},
		"a certificate as data": {variables{
			"ADDRESS": s.mutual.Address, "TLS_SERVER_NAME": serverName, "TLS_SERVER_CA_CERT_DATA": string(s.ca.Cert()),
			"TLS_CLIENT_CERT_DATA": string(s.client.Cert), "TLS_CLIENT_KEY_DATA": string(s.client.Key),
		}, "the client certificate CN=decant", ""},
		"a key":                        {s.withKey(), "an API key", ""},
		"a key that ends in a newline": {s.withKey().with(variables{"API_KEY": apiKey + "\n"}), "an API key", ""},
		"a key in Temporal's own file": {s.withKey().with(variables{"API_KEY": "", "CONFIG_FILE": s.file([]byte("[profile.default]\napi_key = '" + apiKey + "'"))}), "an API key", ""},
		"a key without TLS":            {variables{"ADDRESS": s.plain, "API_KEY": apiKey, "TLS": "false"}, "an API key", "sent without TLS"},
		"a server that is not checked": {variables{"ADDRESS": s.byKey.Address, "API_KEY": apiKey, "TLS_DISABLE_HOST_VERIFICATION": "true"}, "an API key", "not verified"},
	} {
		t.Run(name, func(t *testing.T) {
			settings, err := s.load(t, c.set)
			require.NoError(t, err)
			require.NoError(t, dialAndDescribe(t, settings))
			require.Contains(t, settings.DescribeCredentials(), c.credentials)
			s.requireNoSecret(t, settings.DescribeCredentials())
			warning, weak := settings.SecurityWarning()
			require.Equal(t, c.weakness != "", weak)
			require.Contains(t, warning.Cause, c.weakness)
		})
	}
}

func TestEachUsualMistakeIsNamed(t *testing.T) {
	s := newFixture(t)
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	closed := must(net.Listen("tcp", "127.0.0.1:0"))
	require.NoError(t, closed.Close())
	for name, c := range map[string]struct {
		set        variables
		cause, fix string
	}{
		"the wrong CA":                   {s.withCertificate().with(variables{"TLS_SERVER_CA_CERT_PATH": s.file(s.otherCA.Cert())}), "authority that is not trusted", "TEMPORAL_TLS_SERVER_CA_CERT_PATH"},
		"a key alone, with a private CA": {variables{"ADDRESS": s.byKey.Address, "API_KEY": apiKey}, "authority that is not trusted", "TEMPORAL_TLS_SERVER_CA_CERT_PATH"},
		"no server name":                 {s.withCertificate().with(variables{"TLS_SERVER_NAME": ""}), "for another name", "TEMPORAL_TLS_SERVER_NAME"},
		"the wrong server name":          {s.withCertificate().with(variables{"TLS_SERVER_NAME": "other.test"}), "for another name", "TEMPORAL_TLS_SERVER_NAME"},
		"no client certificate":          {s.withCertificate().with(variables{"TLS_CLIENT_CERT_PATH": "", "TLS_CLIENT_KEY_PATH": ""}), "asks for a client certificate", "TEMPORAL_TLS_CLIENT_CERT_PATH"},
		"a certificate from another CA":  {s.withCertificate().with(s.pair(must(s.otherCA.IssueClientCert("decant")))), "CN=decant, issued by CN=theirs", "a CA that Temporal trusts"},
		"an expired certificate":         {s.withCertificate().with(s.pair(expiredPair())), "expired at 2020-01-02", "Renew it"},
		"TLS against plaintext":          {s.withCertificate().with(variables{"ADDRESS": s.plain}), "does not speak TLS", "TEMPORAL_TLS=false"},
		"a key against plaintext":        {variables{"ADDRESS": s.plain, "API_KEY": apiKey}, "does not speak TLS", "TEMPORAL_TLS=false"},
		"plaintext against TLS":          {variables{"ADDRESS": s.mutual.Address}, "connection without TLS", "TEMPORAL_TLS=true"},
		"the web UI's port":              {variables{"ADDRESS": web.Listener.Addr().String()}, "answers in HTTP/1.1", "7233"},
		"a refused key":                  {s.withKey().with(variables{"API_KEY": apiKey + "x"}), "refuses the API key", "TEMPORAL_API_KEY"},
		"no key":                         {s.withKey().with(variables{"API_KEY": ""}), "without credentials", "TEMPORAL_API_KEY"},
		"a namespace without an account": {s.withKey().with(variables{"NAMESPACE": "decant"}), "API key for namespace decant", "account's id"},
		"a refusal that echoes the key":  {variables{"ADDRESS": s.plain, "API_KEY": apiKey, "TLS": "false", "NAMESPACE": echoingNamespace}, "refuses the API key", "TEMPORAL_API_KEY"},
		"a certificate without rights":   {s.withCertificate().with(variables{"NAMESPACE": echoingNamespace}), "refuses the client certificate for namespace", "write permission"},
		"an unknown namespace":           {s.withCertificate().with(variables{"NAMESPACE": "absent"}), "amespace absent", "temporal operator namespace create --namespace absent"},
		"nothing there":                  {variables{"ADDRESS": closed.Addr().String()}, "connection refused", "TEMPORAL_ADDRESS"},
	} {
		t.Run(name, func(t *testing.T) {
			settings, err := s.load(t, c.set)
			require.NoError(t, err)
			err = dialAndDescribe(t, settings)
			require.ErrorContains(t, err, c.cause)
			diagnosis := settings.Explain(err)
			require.Contains(t, diagnosis.Cause, c.cause)
			require.Contains(t, diagnosis.Fix, c.fix)
			s.requireNoSecret(t, err.Error()+diagnosis.Cause+diagnosis.Fix)
		})
	}
}

func TestAnExplainedErrorKeepsItsType(t *testing.T) {
	s := newFixture(t)
	settings, err := s.load(t, s.withKey().with(variables{"API_KEY": "other"}))
	require.NoError(t, err)
	require.ErrorAs(t, dialAndDescribe(t, settings), new(*serviceerror.PermissionDenied))
}

func TestARestartOfTemporalIsNotDiagnosedAsATLSProblem(t *testing.T) {
	s := newFixture(t)
	settings, err := s.load(t, variables{"ADDRESS": s.plain})
	require.NoError(t, err)
	hangUp := serviceerror.NewUnavailable("error reading server preface: EOF")
	require.Contains(t, settings.Explain(hangUp).Fix, "TEMPORAL_TLS")
	require.NoError(t, dialAndDescribe(t, settings))
	require.NotContains(t, settings.Explain(hangUp).Fix, "TEMPORAL_TLS")
}

func TestBadSettingsAreBadInputAndQuoteNoKey(t *testing.T) {
	s := newFixture(t)
	for name, c := range map[string]struct {
		set  variables
		says string
	}{
		"the key in place of its path": {s.withCertificate().with(variables{"TLS_CLIENT_KEY_PATH": string(s.client.Key)}), "TEMPORAL_TLS_CLIENT_KEY_DATA takes the PEM"},
		"the same in base64":           {s.withCertificate().with(variables{"TLS_CLIENT_KEY_PATH": base64.StdEncoding.EncodeToString(s.client.Key)}), "TEMPORAL_TLS_CLIENT_KEY_PATH"},
		"a missing CA file":            {s.withKey().with(variables{"TLS_SERVER_CA_CERT_PATH": filepath.Join(t.TempDir(), "absent")}), "TEMPORAL_TLS_SERVER_CA_CERT_PATH: no such file"},
		"a certificate without a key":  {s.withCertificate().with(variables{"TLS_CLIENT_KEY_PATH": ""}), "other must be present"},
		"the two swapped":              {s.withCertificate().with(s.pair(pki.Pair{Cert: s.client.Key, Key: s.client.Cert})), "may have been switched"},
		"another certificate's key":    {s.withCertificate().with(s.pair(pki.Pair{Cert: expiredPair().Cert, Key: s.client.Key})), "does not match"},
		"a key without quotes in TOML": {variables{"ADDRESS": s.plain, "CONFIG_FILE": s.file([]byte("[profile.default]\napi_key = " + apiKey))}, "is not a Temporal configuration in TOML"},
		"a URL":                        {variables{"ADDRESS": "https://" + s.plain}, "give host:port"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := s.load(t, c.set)
			require.ErrorAs(t, err, new(*upgrade.InputError))
			require.ErrorContains(t, err, c.says)
			s.requireNoSecret(t, err.Error())
		})
	}
}

func TestARenewedCertificateIsUsedWithoutARestart(t *testing.T) {
	s := newFixture(t)
	set := s.withCertificate()
	settings, err := s.load(t, set)
	require.NoError(t, err)
	connected, err := client.DialContext(t.Context(), settings.Options)
	require.NoError(t, err)
	defer connected.Close()
	await := func(text string) {
		t.Helper()
		require.Eventually(t, func() bool {
			err := describeNamespace(t.Context(), connected, settings)
			return text == "" && err == nil || text != "" && err != nil && strings.Contains(err.Error(), text)
		}, time.Minute, 10*time.Millisecond)
	}

	renewed := must(s.otherCA.IssueClientCert("decant"))
	require.NoError(t, os.WriteFile(set["TLS_CLIENT_CERT_PATH"], renewed.Cert, 0o600))
	s.mutual.SetRequirements(temporal.AuthRequirements{ClientCAs: s.otherCA.Pool()})
	await("issued by CN=ours") // the new certificate is not used until its key is written too
	require.NoError(t, os.WriteFile(set["TLS_CLIENT_KEY_PATH"], renewed.Key, 0o600))
	await("")
}
