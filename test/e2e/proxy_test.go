package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/decant/decant/test/lab/tap"
)

// throughProxy returns a runner whose Decant sends every Kubernetes request, except dry runs, through intercept. Decant
// then reaches the brokers directly, as from inside a cluster. A request is forwarded as the chart's ServiceAccount,
// unless intercept names another user in the header Impersonate-User.
func (r *runner) throughProxy(intercept func(w http.ResponseWriter, request *http.Request, apiServer http.Handler)) *runner {
	r.t.Helper()
	r = r.withConfig("reach: direct")
	account, err := rest.TransportFor(r.ensureRelease().config)
	require.NoError(r.t, err)
	administrator, err := rest.TransportFor(r.RESTConfig)
	require.NoError(r.t, err)
	target, err := url.Parse(r.RESTConfig.Host)
	require.NoError(r.t, err)
	apiServer := httputil.NewSingleHostReverseProxy(target)
	apiServer.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	apiServer.Transport = roundTripper(func(request *http.Request) (*http.Response, error) {
		if request.Header.Get("Impersonate-User") != "" {
			return administrator.RoundTrip(request)
		}
		return account.RoundTrip(request)
	})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if tap.IsDryRun(request) {
			apiServer.ServeHTTP(w, request)
		} else {
			intercept(w, request, apiServer)
		}
	}))
	r.t.Cleanup(proxy.Close)
	return r.withEnv("KUBECONFIG=" + r.kubeconfigFor(proxy.URL))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// timeOutAndDelay answers a request with a timeout. The returned function delivers the request later, and returns the
// status code of the answer.
func (r *runner) timeOutAndDelay(w http.ResponseWriter, request *http.Request, apiServer http.Handler) func() int {
	body, err := io.ReadAll(request.Body)
	assert.NoError(r.t, err)
	late := request.Clone(r.t.Context())
	late.Body = io.NopCloser(bytes.NewReader(body))
	w.WriteHeader(http.StatusGatewayTimeout)
	return func() int {
		answer := httptest.NewRecorder()
		apiServer.ServeHTTP(answer, late)
		return answer.Code
	}
}

func (r *runner) kubeconfigFor(server string) string {
	return r.tempFile(fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
  contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}`, server))
}

// closedAddress is a loopback address at which the test has just stopped listening.
func closedAddress() string {
	server := httptest.NewServer(http.NotFoundHandler())
	server.Close()
	return server.Listener.Addr().String()
}
