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
)

const dialTimeout = 10 * time.Second

// socketClient is the Client that connects to the broker pods with Kafka's protocol.
type socketClient struct {
	client      *kgo.Client
	config      system.ConnectConfig
	endpoint    endpoint
	options     []kgo.Opt
	addressBook *addressBook
}

func newSocketClient(ctx context.Context, config system.ConnectConfig, endpoint endpoint, seeds []corev1.Pod) (c *socketClient, err error) {
	c = &socketClient{config: config, endpoint: endpoint}
	c.addressBook = &addressBook{config: config, seeds: seeds, toPod: c.toPod}
	c.options = []kgo.Opt{
		kgo.ClientID("decant"), kgo.RetryTimeout(retryTimeout), kgo.DisableClientMetrics(),
		kgo.WithHooks(tracingHook{ctx}, unansweredHook{ctx}), kgo.Dialer(c.dial),
	}
	if mechanism := endpoint.mechanism(); mechanism != nil {
		c.options = append(c.options, kgo.SASL(mechanism))
	}
	c.client, err = c.seededBy(seeds...)
	return c, err
}

func (c *socketClient) seededBy(pods ...corev1.Pod) (*kgo.Client, error) {
	addresses := lists.Map(pods, func(pod corev1.Pod) string { return net.JoinHostPort(seedHost(&pod), strconv.Itoa(c.endpoint.port)) })
	return kgo.NewClient(append(slices.Clone(c.options), kgo.SeedBrokers(addresses...))...)
}

func (c *socketClient) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	return podNameResolver{c.client, c.addressBook}.Request(ctx, request)
}

func (c *socketClient) Broker(id int32) kmsg.Requestor {
	return podNameResolver{c.client.Broker(int(id)), c.addressBook}
}

func (c *socketClient) Pod(pod *corev1.Pod) (kmsg.Requestor, func(), error) {
	broker, done, err := c.toPod(pod)
	return podNameResolver{broker, c.addressBook}, done, err
}

func (c *socketClient) toPod(pod *corev1.Pod) (kmsg.Requestor, func(), error) {
	own, err := c.seededBy(*pod)
	if err != nil {
		return nil, nil, err
	}
	return own.SeedBrokers()[0], own.Close, nil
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
	if _, foreign := errors.AsType[*system.ForeignAddressError](err); foreign {
		if own := c.addressBook.podHostFor(ctx, address); own != "" {
			host = own
			conn, err = c.config.Dial(ctx, host, c.endpoint.port)
		}
	}
	if err != nil || c.endpoint.tls == nil {
		return conn, err
	}
	secured := tls.Client(conn, c.endpoint.tlsFor(host))
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS with %s: %w", host, err)
	}
	return secured, nil
}
