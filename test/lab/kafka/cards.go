package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/decant/decant/test/lab/link"
)

var listenerPort = regexp.MustCompile(`:(\d+)`)

// cards puts each JVM behind a network card.
//
// Kafka's settings stay as they are, and each JVM gets its own hosts file instead. There, the JVM's own name resolves
// to a private address, on which it therefore listens. Every other JVM's name resolves to an address that only this
// JVM dials, which tells the relay whose card a connection comes from. Clients dial the pod's address.
type cards struct {
	network *link.Network
	jvm     *jvm

	mu      sync.Mutex
	servers map[string]*cardServer // by the name of the pod, or of the standalone controller
}

type cardServer struct {
	hostName, publicIP string
	// relays has an entry for each port on which the JVM listens now.
	relays map[int][]io.Closer
}

func newCards(j *jvm) *cards {
	return &cards{network: link.New(), jvm: j, servers: map[string]*cardServer{}}
}

func (c *cards) hostsFile(name string) string { return c.jvm.path(name + ".hosts") }

// address returns the address at which one JVM reaches another, or itself.
func (c *cards) address(from, to string) string { return c.jvm.host.Network.RouteIP(from, to) }

// add gives a JVM a card, unless it has one from an earlier start.
func (c *cards) add(name, hostName, publicIP string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.servers[name] != nil {
		return nil
	}
	machine, err := os.Hostname()
	if err != nil {
		return err
	}
	errs := []error{appendHost(c.hostsFile(name), machine, "127.0.0.1"), appendHost(c.hostsFile(name), hostName, c.address(name, name))}
	for otherName, other := range c.servers {
		for port := range other.relays {
			errs = append(errs, c.forward(name, otherName, port))
		}
		errs = append(errs,
			appendHost(c.hostsFile(name), other.hostName, c.address(name, otherName)),
			appendHost(c.hostsFile(otherName), hostName, c.address(otherName, name)))
	}
	c.servers[name] = &cardServer{hostName: hostName, publicIP: publicIP, relays: map[int][]io.Closer{}}
	return errors.Join(errs...)
}

// serve relays each of a JVM's listeners, from when the JVM opens it until the JVM has exited. At other times a
// connection is refused, as it would be without a card.
func (c *cards) serve(name, listeners string, exited <-chan struct{}) {
	for _, match := range listenerPort.FindAllStringSubmatch(listeners, -1) {
		port, _ := strconv.Atoi(match[1]) // the pattern matches only digits
		go func() {
			err := wait.PollUntilContextCancel(wait.ContextForChannel(exited), 20*time.Millisecond, true, func(ctx context.Context) (bool, error) {
				return checkPortOpen(ctx, c.address(name, name), port) == nil, nil
			})
			if err != nil {
				return // the JVM has exited
			}
			if err := c.openPort(name, port); err != nil {
				c.jvm.host.Log.Error("cannot relay a listener", "server", name, "port", port, "error", err)
			}
			<-exited
			c.closePort(name, port)
		}()
	}
}

func (c *cards) openPort(name string, port int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for from := range c.servers {
		if from != name {
			errs = append(errs, c.forward(from, name, port))
		}
	}
	// The pod's address opens last, because the readiness probe dials it.
	return errors.Join(append(errs, c.forward("", name, port))...)
}

func (c *cards) closePort(name string, port int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, relay := range c.servers[name].relays[port] {
		_ = relay.Close() // fails only if it is closed already
	}
	delete(c.servers[name].relays, port)
}

// forward opens the route to a port of a JVM, from another JVM or, if from is empty, from clients.
func (c *cards) forward(from, to string, port int) error {
	server := c.servers[to]
	ip := server.publicIP
	if from != "" {
		ip = c.address(from, to)
	}
	relay, err := c.network.Forward(link.Route{
		Listen: fmt.Sprintf("%s:%d", ip, port), Target: fmt.Sprintf("%s:%d", c.address(to, to), port), From: from, To: to,
	})
	if err == nil {
		server.relays[port] = append(server.relays[port], relay)
	}
	return err
}

// LinkUsage returns the bytes that each pod's card has carried, by pod name. It returns nil without Options.Link.
func (c *Cluster) LinkUsage() map[string]link.Usage {
	if c.cards == nil {
		return nil
	}
	usage := c.cards.network.Usage()
	delete(usage, standaloneName)
	return usage
}

// dialBehindCard is like Dial, but the connection does not pass through the pod's card.
func (c *Cluster) dialBehindCard(ctx context.Context, network, address string) (net.Conn, error) {
	pod, port, err := splitPodAddress(address)
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(c.cards.address(pod, pod), port))
}
