package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/telemetry"
)

const dialTimeout = 10 * time.Second

// socketClient is the real Client, which connects to the broker pods over the network. The simulation uses a fake
// instead.
type socketClient struct {
	client      *kgo.Client
	config      system.ConnectConfig
	endpoint    endpoint
	options     []kgo.Opt
	addressBook *addressBook
}

func newSocketClient(ctx context.Context, config system.ConnectConfig, endpoint endpoint, seeds []corev1.Pod) (c *socketClient, err error) {
	c = &socketClient{config: config, endpoint: endpoint}
	c.addressBook = &addressBook{config: config, initialPods: seeds, openPod: c.openPod}
	c.options = []kgo.Opt{
		kgo.ClientID("decant"), kgo.RetryTimeout(retryTimeout), kgo.DisableClientMetrics(),
		kgo.WithHooks(tracingHook{ctx}, unansweredHook{ctx}), kgo.Dialer(c.dial),
	}
	if mechanism := endpoint.mechanism(); mechanism != nil {
		c.options = append(c.options, kgo.SASL(mechanism))
	}
	c.client, err = c.newKgoClient(seeds...)
	return c, err
}

func (c *socketClient) newKgoClient(pods ...corev1.Pod) (*kgo.Client, error) {
	addresses := lists.Map(pods, func(pod corev1.Pod) string { return net.JoinHostPort(podHost(&pod), strconv.Itoa(c.endpoint.port)) })
	return kgo.NewClient(append(slices.Clone(c.options), kgo.SeedBrokers(addresses...))...)
}

func (c *socketClient) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	return addressRewriter{c.client, c.addressBook}.Request(ctx, request)
}

func (c *socketClient) Broker(id int32) kmsg.Requestor {
	return addressRewriter{c.client.Broker(int(id)), c.addressBook}
}

func (c *socketClient) Pod(pod *corev1.Pod) (kmsg.Requestor, func(), error) {
	broker, done, err := c.openPod(pod)
	return addressRewriter{broker, c.addressBook}, done, err
}

func (c *socketClient) openPod(pod *corev1.Pod) (kmsg.Requestor, func(), error) {
	podClient, err := c.newKgoClient(*pod)
	if err != nil {
		return nil, nil, err
	}
	return podClient.SeedBrokers()[0], podClient.Close, nil
}

func (c *socketClient) Close() { c.client.Close() }

func (c *socketClient) dial(ctx context.Context, _, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	conn, err := c.config.Dial(ctx, host, c.endpoint.port)
	if _, isForeign := errors.AsType[*system.ForeignAddressError](err); isForeign {
		if hostOfPod := c.addressBook.podHostFor(ctx, address); hostOfPod != "" {
			host = hostOfPod
			conn, err = c.config.Dial(ctx, host, c.endpoint.port)
		}
	}
	if err != nil || c.endpoint.tls == nil {
		return conn, err
	}
	tlsConn := tls.Client(conn, c.endpoint.tlsFor(host))
	if err := tlsConn.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS with %s: %w", host, err)
	}
	return tlsConn, nil
}

// tracingHook creates a span for each request, including those that the kgo client sends by itself. kgo gives a hook no
// context, so the hook keeps the context that was passed to System.Connect, which leads to the parent span.
type tracingHook struct{ ctx context.Context }

var _ interface {
	kgo.HookBrokerE2E
	kgo.HookBrokerConnect
} = tracingHook{}

func (t tracingHook) OnBrokerE2E(broker kgo.BrokerMetadata, key int16, trip kgo.BrokerE2E) {
	t.record(broker, telemetry.Request{Operation: kmsg.NameForKey(key), Writes: isWrite(key)}, trip.DurationE2E(), trip.Err())
}

// OnBrokerConnect creates a span for a failed connection, because kgo does not call OnBrokerE2E in that case.
func (t tracingHook) OnBrokerConnect(broker kgo.BrokerMetadata, took time.Duration, _ net.Conn, err error) {
	if err != nil {
		t.record(broker, telemetry.Request{Operation: "connect"}, took, err)
	}
}

func (t tracingHook) record(broker kgo.BrokerMetadata, request telemetry.Request, took time.Duration, err error) {
	request.System, request.Server, request.Began = "kafka", broker.Host, time.Now().Add(-took)
	request.Start(t.ctx).End(0, err)
}
