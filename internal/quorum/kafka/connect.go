// Package kafka drives an Apache Kafka cluster, on KRaft or on ZooKeeper. Kafka has no
// decommission, so this package makes one out of partition reassignments.
package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
)

const (
	defaultPort = 9092
	dialTimeout = 10 * time.Second
	// retryTimeout is short, because the activity tries again and can say meanwhile what is wrong.
	retryTimeout = 2 * time.Second
	mostAttempts = 4
)

// System is Apache Kafka, as a quorum.System.
type System struct{}

// Name is the name under which the configuration knows it.
func (System) Name() string { return "kafka" }

// Recognize goes by Strimzi's labels, or else the recommended ones. A pod with no client port is only a controller; one with both roles is a broker.
func (System) Recognize(pod *corev1.Pod) (string, bool) {
	if pod.Labels[plan.StrimziKindLabel] != "" {
		return plan.StrimziCluster(pod), plan.StrimziBroker(pod)
	}
	return cmp.Or(pod.Labels["app.kubernetes.io/instance"], "kafka"), pod.Labels["app.kubernetes.io/name"] == "kafka" && clientPort(pod) != 0
}

func clientPort(pod *corev1.Pod) int {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			named := slices.Contains([]string{"kafka", "client", "tcp-clients", "tcp-clientstls"}, port.Name)
			if named || port.ContainerPort == defaultPort && port.Name != "controller" {
				return int(port.ContainerPort)
			}
		}
	}
	return 0
}

// entrance is a listener, and what it takes to get in there.
type entrance struct {
	port  int
	tls   *tls.Config
	login *quorum.Login
}

// findEntrance leaves the choice to Strimzi's resources, unless the settings spell the credentials out.
func findEntrance(ctx context.Context, site quorum.Site, pod *corev1.Pod) (way entrance, err error) {
	settings, strimzi := site.Settings, plan.StrimziCluster(pod)
	spelledOut := settings.Auth != nil || settings.TLS != nil && settings.TLS.ClientSecret != ""
	switch {
	case strimzi != "" && !spelledOut:
		return strimziEntrance(ctx, site, strimzi)
	case settings.KafkaUser != "":
		return way, errors.New("its configuration names a kafkaUser, and its pods are not Strimzi's")
	}
	way.port = cmp.Or(settings.Port, clientPort(pod), defaultPort)
	if way.tls, err = site.ConfiguredTLS(ctx); err == nil {
		way.login, err = site.ConfiguredLogin(ctx)
	}
	return way, err
}

type cluster struct {
	site quorum.Site
	entrance
	options []kgo.Opt
	client  *kgo.Client
}

// Connect prepares a client. It makes no request to a broker yet.
func (System) Connect(ctx context.Context, site quorum.Site) (quorum.Cluster, error) {
	pods, err := site.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	c := &cluster{site: site}
	if c.entrance, err = findEntrance(ctx, site, &pods[0]); err != nil {
		return nil, err
	}
	c.options = []kgo.Opt{kgo.ClientID("decant"), kgo.Dialer(c.dial), kgo.RetryTimeout(retryTimeout), kgo.DisableClientMetrics(), kgo.WithHooks(tracing{ctx}, doubting{ctx})}
	if c.login != nil {
		auth := scram.Auth{User: c.login.User, Pass: c.login.Password}
		mechanism := auth.AsSha512Mechanism()
		if site.Settings.Auth != nil && site.Settings.Auth.Mechanism == quorum.ScramSHA256 {
			mechanism = auth.AsSha256Mechanism()
		}
		c.options = append(c.options, kgo.SASL(mechanism))
	}
	running := slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !quorum.Running(&pod) })
	if len(running) == 0 {
		return nil, errors.New("none of its broker pods is running")
	}
	if c.client, err = c.newClient(running...); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *cluster) Close() { c.client.Close() }

func (c *cluster) newClient(seeds ...corev1.Pod) (*kgo.Client, error) {
	var addresses []string
	for _, pod := range seeds {
		host := quorum.DNSName(&pod)
		if plan.StrimziBroker(&pod) {
			host = strings.TrimSuffix(host, ".cluster.local") // its certificate has this name whatever the cluster's domain
		}
		addresses = append(addresses, net.JoinHostPort(host, strconv.Itoa(c.port)))
	}
	return kgo.NewClient(append(slices.Clone(c.options), kgo.SeedBrokers(addresses...))...)
}

func (c *cluster) dial(ctx context.Context, _, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	conn, err := c.site.Dial(ctx, host, c.port)
	if err != nil || c.tls == nil {
		return conn, err
	}
	config := c.tls.Clone()
	config.ServerName = cmp.Or(config.ServerName, host)
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS with %s: %w", host, err)
	}
	return secured, nil
}

// anyBroker is for reads that any broker can answer.
func (c *cluster) anyBroker() kmsg.Requestor { return persistent{c.client} }

// persistent repeats a read that fails at once, so that the client turns to another broker.
// By itself it gives up on one that is down, if a port-forward hides the refused connection.
type persistent struct{ kmsg.Requestor }

func (p persistent) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	began := time.Now()
	for attempt := 1; ; attempt++ {
		answer, err := p.Requestor.Request(ctx, request)
		if err == nil || ctx.Err() != nil || attempt == mostAttempts || time.Since(began) > retryTimeout {
			return answer, err
		}
	}
}

// failure turns an answer's error code into an error, or nil.
func failure(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil && *message != "" {
		return fmt.Errorf("%w (%s)", err, *message)
	}
	return err
}
