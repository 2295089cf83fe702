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
	// The default handler logs every request that the client gives up.
	apiServer.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	if apiServer.Transport, err = rest.TransportFor(credentials); err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/api/v1/namespaces/{namespace}/pods/{pod}/portforward", t.portForward)
	routes.Handle("/apis/authorization.k8s.io/", apiServer) // questions, although they are posted
	// A node's Events report what was done. Nothing reads them back, and they are sent beside the steps, in no fixed order.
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
	if _, ours := t.tunnels.Load(r.RemoteAddr); !ours || r.Method == http.MethodGet {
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
	_, _ = reply.Body.WriteTo(w) // the client may have left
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

// IsDryRun reports whether a request to Kubernetes changes nothing. A deletion and an eviction say so in their bodies.
func IsDryRun(r *http.Request) bool {
	body, _ := io.ReadAll(r.Body) // the handler meets a short body in its turn
	r.Body = io.NopCloser(bytes.NewReader(body))
	object, _, _ := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	options, _ := object.(*metav1.DeleteOptions)
	if eviction, is := object.(*policyv1.Eviction); is {
		options = eviction.DeleteOptions
	}
	return r.URL.Query().Has("dryRun") || options != nil && len(options.DryRun) > 0
}
