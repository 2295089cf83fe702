package redpanda

import (
	"cmp"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"

	"github.com/decant/decant/test/lab/redpanda/model"
)

// An Interceptor receives each request to any broker before the broker does. It may respond itself, call next, or call
// next with its own writer in order to replace the reply. It runs without the simulator's lock, so it may block and
// call the Simulator's methods.
type Interceptor func(pod string, w http.ResponseWriter, r *http.Request, next http.Handler)

// Intercept installs an interceptor in front of those installed earlier, until
// remove is called.
func (s *Simulator) Intercept(interceptor Interceptor) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interceptors = append(s.interceptors, &interceptor)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.interceptors = slices.DeleteFunc(s.interceptors, func(i *Interceptor) bool { return i == &interceptor })
	}
}

// WriteError answers with an error in Redpanda's format.
func WriteError(w http.ResponseWriter, status int, message string) {
	writeReply(w, model.ErrorReply(status, message))
}

// LoseReply lets a request take effect, and then drops the connection without a reply. It never returns, because it
// ends the handler by panicking with http.ErrAbortHandler.
func LoseReply(r *http.Request, next http.Handler) {
	next.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

// Hang leaves a request unanswered until the client disconnects or the broker exits. It then ends the handler by
// panicking with http.ErrAbortHandler.
func Hang(r *http.Request) {
	// The server notices that a client has disconnected only after the body has been read.
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
	panic(http.ErrAbortHandler)
}

// Redirect responds with the 307 that Redpanda sends while leadership is changing.
func Redirect(w http.ResponseWriter, r *http.Request, toPod string) { redirect(w, r, PodHost(toPod)) }

func redirect(w http.ResponseWriter, r *http.Request, host string) {
	query := r.URL.Query()
	hops, _ := strconv.Atoi(query.Get("redirect")) // absent on the first hop
	hops++
	query.Set("redirect", strconv.Itoa(hops))

	target := url.URL{Scheme: "http", Host: host, Path: r.URL.Path, RawQuery: query.Encode()}
	if r.TLS != nil {
		target.Scheme = "https"
	}
	if _, port, err := net.SplitHostPort(r.Host); err == nil {
		target.Host = net.JoinHostPort(target.Host, port)
	}
	if hops%2 == 0 {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Location", target.String())
	w.WriteHeader(http.StatusTemporaryRedirect)
}

// Write records a request that a broker received, and whose method was neither GET nor HEAD.
type Write struct {
	Pod     string
	Method  string
	Path    string
	Status  int  // the status sent to the client, or 0 if no reply was sent
	Applied bool // the broker responded with 200, even if an interceptor replaced that reply
}

// Writes returns the writes so far, in order of completion. The simulated postStart and preStop hooks do not use HTTP,
// so every entry comes from a client.
func (s *Simulator) Writes() []Write {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.writes)
}

// withInterceptors wraps the API with the interceptors, and logs each write.
func (b *Broker) withInterceptors(api http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		toClient, fromBroker := &statusRecorder{ResponseWriter: w}, &statusRecorder{}
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			// The write is logged in a deferred call, because LoseReply exits by panicking.
			defer func() {
				b.sim.logWrite(Write{
					Pod: b.pod.Name, Method: r.Method, Path: r.URL.Path,
					Status: toClient.status, Applied: fromBroker.status == http.StatusOK,
				})
			}()
		}
		b.chainInterceptors(func(w http.ResponseWriter, r *http.Request) {
			fromBroker.ResponseWriter = w
			api.ServeHTTP(fromBroker, r)
		}).ServeHTTP(toClient, r)
		toClient.status = cmp.Or(toClient.status, http.StatusOK)
	}
}

func (b *Broker) chainInterceptors(handler http.HandlerFunc) http.Handler {
	b.sim.mu.Lock()
	defer b.sim.mu.Unlock()
	for _, interceptor := range b.sim.interceptors {
		next := handler
		handler = func(w http.ResponseWriter, r *http.Request) { (*interceptor)(b.pod.Name, w, r, next) }
	}
	return handler
}

func (s *Simulator) logWrite(write Write) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes = append(s.writes, write)
}

type statusRecorder struct {
	http.ResponseWriter
	status int
}

func (r *statusRecorder) WriteHeader(status int) {
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}
