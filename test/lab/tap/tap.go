// Package tap is an intercepting proxy between one client and everything that the client can change in a lab: the API
// server, the cloud's webhook and the brokers. Reads pass through. Each write waits until the test delivers or drops
// it.
//
// Any request that is not known to be a read counts as a write, so that a new kind of write cannot pass unnoticed.
package tap

import (
	"net/http/httptest"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/decant/decant/test/lab"
)

// Write is an intercepted request. The client has sent it, but the server has not received it.
type Write struct {
	// Target names the system, the verb and the object. Content is the rest of the request, as text that is the same
	// for a retry of the request.
	Target, Content string
	Tap             *Tap
	// Deliver forwards the request, and reports whether the server accepted it. Call it at most once. The client gets
	// no reply until ReleaseReply.
	Deliver func() bool

	released chan struct{}
}

// ReleaseReply lets the reply to a delivered write reach the client.
func (w Write) ReleaseReply() { close(w.released) }

// Tap is the proxy for one client. The client must reach pods through port-forwarding, and must not use TLS with Kafka.
type Tap struct {
	KubernetesURL, CloudURL string

	lab    *lab.Lab
	writes chan<- Write
	// podConnections has the local addresses of this tap's connections to pods. They distinguish this client's requests
	// to Redpanda from those of other clients.
	podConnections sync.Map

	closed  chan struct{}
	closing sync.Once
	stops   []func()
}

// Start returns a tap that sends each write to the channel. The tap uses the given credentials for the API server.
func Start(l *lab.Lab, credentials *rest.Config, writes chan<- Write) (*Tap, error) {
	t := &Tap{lab: l, writes: writes, closed: make(chan struct{})}
	apiServer, err := t.kubernetesHandler(credentials)
	if err != nil {
		return nil, err
	}
	kubernetes, cloud := httptest.NewServer(apiServer), httptest.NewServer(t.cloudHandler())
	t.KubernetesURL, t.CloudURL = kubernetes.URL, cloud.URL
	t.stops = []func(){kubernetes.CloseClientConnections, kubernetes.Close, cloud.Close}
	if l.Redpanda != nil {
		t.stops = append(t.stops, l.Redpanda.Intercept(t.serveRedpanda))
	}
	return t, nil
}

// Close disconnects the client. Waiting writes and unreleased replies are lost. It is safe to call more than once.
func (t *Tap) Close() {
	t.closing.Do(func() {
		close(t.closed)
		for _, stop := range t.stops {
			stop()
		}
	})
}

// intercept passes a write to the test and waits. It returns true once the test releases the reply, and false if the
// tap is closed first.
func (t *Tap) intercept(target, content string, deliver func() bool) bool {
	write := Write{Target: target, Content: content, Tap: t, Deliver: deliver, released: make(chan struct{})}
	select {
	case t.writes <- write:
	case <-t.closed:
	}
	select {
	case <-write.released:
		return true
	case <-t.closed:
		return false
	}
}
