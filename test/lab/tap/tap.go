// Package tap stands between one client and all that it can change in a lab: the API server, the
// cloud's webhook and the brokers. Reads pass. Each write waits until the test says what becomes of it.
//
// Whatever is not known to be a read counts as a write, so that a new kind cannot slip by.
package tap

import (
	"net/http/httptest"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/decant/decant/test/lab"
)

// Write is a request that has left the client and has not arrived.
type Write struct {
	// Target is the verb and its object. Content is the rest, in a form that is the same on a retry.
	Target, Content string
	Tap             *Tap
	// Deliver sends the request on, once, and reports whether it was accepted. The client hears nothing yet.
	Deliver func() bool

	released chan struct{}
}

// ReleaseReply lets the reply to a delivered write reach the client.
func (w Write) ReleaseReply() { close(w.released) }

// Tap is one client's way into a lab. The client must reach pods by port-forward, and Kafka without TLS.
type Tap struct {
	KubernetesURL, CloudURL string

	lab    *lab.Lab
	writes chan<- Write
	// tunnels has the addresses from which it has dialled pods, by which Redpanda's callers are told apart.
	tunnels sync.Map

	closed  chan struct{}
	closing sync.Once
	stops   []func()
}

// Start returns a tap that sends each write to the channel. It speaks to the API server with the given credentials.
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

// Close cuts the client off. Writes that wait are lost, and so are replies. It may be called again.
func (t *Tap) Close() {
	t.closing.Do(func() {
		close(t.closed)
		for _, stop := range t.stops {
			stop()
		}
	})
}

// intercept offers a write to the test, and reports whether the client may have the reply.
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
