// Package kafka is the adapter for Apache Kafka, on KRaft or on ZooKeeper. Kafka cannot decommission a broker, so this
// package empties a broker with partition reassignments.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
)

const (
	// retryTimeout limits how long a failing request is retried. It is short because the Temporal activity retries too,
	// and can report the error between its attempts.
	retryTimeout    = 2 * time.Second
	maxReadAttempts = 4
)

// System is the system.System for Apache Kafka.
type System struct{}

// Name returns the name that the configuration uses.
func (System) Name() string { return "kafka" }

// AcceptsSetting accepts the two kinds of login that only Kafka has.
func (System) AcceptsSetting(setting system.SystemSpecificSetting) bool {
	return setting == system.OAuthBearerSetting || setting == system.KafkaUserSetting
}

// Client sends requests to the brokers of one cluster. It must call fence.RecordUnanswered for each write that it sent
// and got no answer to.
type Client interface {
	// Requestor sends a request about a broker's configuration to that broker, and any other request to any broker.
	kmsg.Requestor
	// Broker addresses a live broker by its id.
	Broker(id int32) kmsg.Requestor
	// Pod addresses the broker in a pod, whatever its id. The caller must call done afterwards.
	Pod(pod *corev1.Pod) (broker kmsg.Requestor, done func(), err error)
	Close()
}

type cluster struct {
	config system.ConnectConfig
	client Client
	// pacedRates caches the follower rate that this connection last set on each broker.
	pacedRates map[int32]string
	// endingMoves has, for each move that UnthrottleEndedMoves watches, Decant's entries in the follower list.
	endingMoves map[observed.PartitionID][]string
}

// Decant finds these optional interfaces by type assertion.
var (
	_ system.ControllerRecognizer = System{}
	_ system.SettingsSuggester    = System{}
	_ system.RefusalClassifier    = System{}
	_ system.SettingAccepter      = System{}
	_ system.BrokerCluster        = (*cluster)(nil)
	_ system.Decommissioner       = (*cluster)(nil)
	_ system.Unregisterer         = (*cluster)(nil)
	_ system.MoveEndWatcher       = (*cluster)(nil)
	_ system.Uncordoner           = (*cluster)(nil)
	_ system.VoterReplacer        = (*cluster)(nil)
	_ system.RightsChecker        = (*cluster)(nil)
)

// Open returns a cluster that sends its requests through the given client, such as the simulation's fake. The cluster
// is deterministic: the same answers always lead to the same requests, so that a simulated run is repeatable.
func Open(config system.ConnectConfig, client Client) system.Cluster {
	return &cluster{config: config, client: fenceCheckingClient{client}}
}

// Connect prepares a client. It makes no request to a broker yet.
func (System) Connect(ctx context.Context, config system.ConnectConfig) (system.Cluster, error) {
	pods, err := config.BrokerPods(ctx)
	if err != nil {
		return nil, err
	}
	endpoint, err := findEndpoint(ctx, config, &pods[0])
	if err != nil {
		return nil, err
	}
	running := lists.Filter(pods, func(pod corev1.Pod) bool { return system.IsRunning(&pod) })
	if len(running) == 0 {
		return nil, errors.New("none of the cluster's broker pods is running")
	}
	client, err := newSocketClient(ctx, config, endpoint, running)
	if err != nil {
		return nil, err
	}
	return Open(config, client), nil
}

func (c *cluster) Close() { c.client.Close() }

// anyBroker returns the Requestor for reads that any broker can answer.
func (c *cluster) anyBroker() kmsg.Requestor { return retryingRequestor{c.client} }

// retryingRequestor repeats a failed read for up to retryTimeout, so that the kgo client tries another broker. kgo
// retries a refused connection by itself, but cannot recognize the refusal through a port-forward.
type retryingRequestor struct{ kmsg.Requestor }

func (r retryingRequestor) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	began := time.Now()
	for attempt := 1; ; attempt++ {
		answer, err := r.Requestor.Request(ctx, request)
		if err == nil || ctx.Err() != nil || attempt == maxReadAttempts || time.Since(began) > retryTimeout {
			return answer, err
		}
	}
}

// errorOf converts an answer's error code and message to an error, or to nil.
func errorOf(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && ptr.Deref(message, "") != "" {
		return fmt.Errorf("%w (%s)", err, *message)
	}
	return err
}

// IsRefusal reports whether err is an error code from a broker that Kafka defines as not retriable.
func (System) IsRefusal(err error) bool {
	answer, answered := errors.AsType[*kerr.Error](err)
	return answered && !answer.Retriable
}
