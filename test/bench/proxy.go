package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

const proxyKubeconfig = `{apiVersion: v1, kind: Config, current-context: lab,
  contexts: [{name: lab, context: {cluster: lab}}], clusters: [{name: lab, cluster: {server: %q}}]}`

// countingProxy forwards requests to the lab's API server, and counts them. A client uses it through its kubeconfig.
type countingProxy struct {
	*httptest.Server
	kubeconfig string
	requests   atomic.Int64
}

func (tb *testbed) startCountingProxy() (*countingProxy, error) {
	target, err := url.Parse(tb.RESTConfig.Host)
	if err != nil {
		return nil, err
	}
	apiServer := httputil.NewSingleHostReverseProxy(target)
	// The default handler would log every request that the client cancels.
	apiServer.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	if apiServer.Transport, err = rest.TransportFor(tb.RESTConfig); err != nil {
		return nil, err
	}
	p := &countingProxy{kubeconfig: filepath.Join(tb.Dir, "proxy-kubeconfig")}
	p.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		p.requests.Add(1)
		apiServer.ServeHTTP(w, request)
	}))
	if err := os.WriteFile(p.kubeconfig, fmt.Appendf(nil, proxyKubeconfig, p.URL), 0o600); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}
