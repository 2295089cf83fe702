package link

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/internal/system/redpanda"
	"github.com/decant/decant/internal/system/systemtest"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
	"github.com/decant/decant/test/sim/wire"
)

func TestConformance(t *testing.T) {
	for name, options := range map[string]brokers.Options{
		"Kafka":                   {Kind: brokers.Kafka},
		"Kafka with cordons":      {Kind: brokers.Kafka, NewKafka: true},
		"Redpanda":                {Kind: brokers.Redpanda},
		"Redpanda without probes": {Kind: brokers.Redpanda, OldRedpanda: true},
	} {
		start := func(t *testing.T, filter systemtest.Filter, test func(*testing.T, systemtest.Fixture)) {
			brokerstest.Run(t, options, 3, func(t *testing.T, sim *brokerstest.Fixture) { test(t, &fixture{sim: sim, filter: filter}) })
		}
		adapter := systemtest.Adapter{Start: start}
		if options.Kind == brokers.Kafka {
			adapter.OmitsOnlyLists = true
		}
		t.Run(name, func(t *testing.T) { systemtest.Run(t, adapter) })
	}
}

// fixture is a simulated cluster as a systemtest.Fixture, and the Kubernetes around it.
type fixture struct {
	system.Kubernetes
	filter systemtest.Filter
	// mutex gives each request the cluster to itself.
	mutex sync.Mutex
	sim   *brokerstest.Fixture
	lag   time.Duration
}

func podName(member int32) string { return fmt.Sprint("broker-", member) }

func (f *fixture) Start(member int32)           { f.sim.StartPod(podName(member)) }
func (f *fixture) Stop(member int32)            { f.sim.StopPod(podName(member)) }
func (f *fixture) StopReplicating(member int32) { f.sim.SetLagging(podName(member), true) }
func (f *fixture) Advance(d time.Duration)      { f.sim.Advance(d) }
func (f *fixture) SetStale(age time.Duration)   { f.lag = age }

func (f *fixture) Pods(context.Context, string) ([]corev1.Pod, error) { return f.sim.Pods(), nil }

func (f *fixture) Pod(member int32) *corev1.Pod {
	pods := f.sim.Pods()
	return &pods[slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == podName(member) })]
}

func (f *fixture) Changes() (changes []string) {
	for _, change := range f.sim.ActiveChanges() {
		changes = append(changes, fmt.Sprint(change))
	}
	return changes
}

func (f *fixture) Connect(clusterID string) system.Cluster {
	simulated := fakeSystem{f.serve, f.sim.Cluster}
	config := system.ConnectConfig{Ref: model.ClusterRef{ID: clusterID}, Kube: f, IsBroker: func(*corev1.Pod) bool { return true }}
	if f.sim.Kind == brokers.Redpanda {
		return redpanda.Open(config, filteredTransport{adminTransport{simulated}, f.filter})
	}
	return kafka.Open(config, filteredClient{kafkaClient{simulated}, f.filter})
}

func (f *fixture) serve(_ context.Context, request wire.Request, serve wire.Serve) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if strings.HasSuffix(request.Subject, " at broker 1") || strings.HasSuffix(request.Subject, " at broker-1") {
		return serve(0)
	}
	return serve(f.lag)
}

// filteredTransport passes the Admin API's successful answers through a filter.
type filteredTransport struct {
	next   http.RoundTripper
	filter systemtest.Filter
}

// numberInPath matches the id of a broker or the index of a partition.
var numberInPath = regexp.MustCompile(`/\d+`)

func (t filteredTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	body, _ := io.ReadAll(response.Body) // the body is in memory
	kind := request.Method + " " + numberInPath.ReplaceAllString(request.URL.Path, "/N")
	if body, err = t.filter(systemtest.Answer{Kind: kind, Write: request.Method != http.MethodGet, JSON: body}); err != nil {
		return nil, err
	}
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return response, nil
}

// filteredClient passes Kafka's answers through a filter.
type filteredClient struct {
	kafka.Client
	filter systemtest.Filter
}

func (c filteredClient) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	return filteredBroker{c.Client, c.filter}.Request(ctx, request)
}

func (c filteredClient) Broker(id int32) kmsg.Requestor {
	return filteredBroker{c.Client.Broker(id), c.filter}
}

func (c filteredClient) Pod(pod *corev1.Pod) (kmsg.Requestor, func(), error) {
	broker, done, err := c.Client.Pod(pod)
	return filteredBroker{broker, c.filter}, done, err
}

type filteredBroker struct {
	next   kmsg.Requestor
	filter systemtest.Filter
}

func (b filteredBroker) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	answer, err := b.next.Request(ctx, request)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(answer)
	if err != nil {
		return nil, err
	}
	verb, _ := describeKafka(request)
	kind := kmsg.NameForKey(request.Key())
	if metadata, ok := request.(*kmsg.MetadataRequest); ok && len(metadata.Topics) > 0 {
		kind += " of named topics"
	}
	if encoded, err = b.filter(systemtest.Answer{Kind: kind, Write: verb != readVerb, JSON: encoded}); err != nil {
		return nil, err
	}
	// kmsg writes the zero value of an enum as UNKNOWN, and cannot read that back.
	encoded = bytes.ReplaceAll(encoded, []byte(`"UNKNOWN"`), []byte("null"))
	filtered := request.ResponseKind()
	return filtered, json.Unmarshal(encoded, filtered)
}
