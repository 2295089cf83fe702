package tap

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

func (t *Tap) kubernetesHandler(credentials *rest.Config) (http.Handler, error) {
	target, err := url.Parse(credentials.Host)
	if err != nil {
		return nil, err
	}
	apiServer := httputil.NewSingleHostReverseProxy(target)
	// The default error handler would log every request that the client cancels.
	apiServer.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	if apiServer.Transport, err = rest.TransportFor(credentials); err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/api/v1/namespaces/{namespace}/pods/{pod}/portforward", t.portForward)
	routes.Handle("/apis/authorization.k8s.io/", apiServer) // access reviews are POSTs, but change nothing
	// Writes of Events about Nodes, which go to the namespace default, are not intercepted. Events only report what was
	// done, nothing reads them back, and their order relative to the other writes is not fixed.
	routes.Handle("POST /api/v1/namespaces/default/events", apiServer)
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet || IsDryRun(r) {
			apiServer.ServeHTTP(w, r)
			return
		}
		t.interceptRequest("Kubernetes", w, r, apiServer)
	})
	return routes, nil
}

func (t *Tap) cloudHandler() http.Handler {
	routes := http.NewServeMux()
	routes.Handle("/state", t.lab.Cloud)
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { t.interceptRequest("cloud", w, r, t.lab.Cloud) })
	return routes
}

func (t *Tap) serveRedpanda(_ string, w http.ResponseWriter, r *http.Request, broker http.Handler) {
	if _, fromThisClient := t.podConnections.Load(r.RemoteAddr); !fromThisClient || r.Method == http.MethodGet {
		broker.ServeHTTP(w, r)
		return
	}
	t.interceptRequest("Redpanda", w, r, broker)
}

func (t *Tap) interceptRequest(system string, w http.ResponseWriter, r *http.Request, server http.Handler) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	reply, buffered := httptest.NewRecorder(), r.Clone(context.Background())
	buffered.Body = io.NopCloser(bytes.NewReader(body))
	deliver := func() bool {
		server.ServeHTTP(reply, buffered)
		return reply.Code/100 == 2
	}
	if !t.intercept(system+" "+r.Method+" "+r.URL.Path, r.Header.Get("Idempotency-Key")+contentOf(r, body), deliver) {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = reply.Body.WriteTo(w) // fails only if the client has disconnected
}

func contentOf(r *http.Request, body []byte) string {
	if strings.Contains(r.Header.Get("Content-Type"), "protobuf") {
		if object, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil); err == nil {
			return canonical(object)
		}
	}
	if json.Valid(body) {
		return canonical(json.RawMessage(body))
	}
	return string(body)
}

// IsDryRun reports whether a request to Kubernetes is a dry run. A deletion or an eviction has the dryRun option in its
// body, and other requests have it in their URL.
func IsDryRun(r *http.Request) bool {
	body, _ := io.ReadAll(r.Body) // if the body is truncated, the handler that reads it next reports that
	r.Body = io.NopCloser(bytes.NewReader(body))
	object, _, _ := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	options, _ := object.(*metav1.DeleteOptions)
	if eviction, is := object.(*policyv1.Eviction); is {
		options = eviction.DeleteOptions
	}
	return r.URL.Query().Has("dryRun") || options != nil && len(options.DryRun) > 0
}
