package kafka

import (
	"context"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/telemetry"
)

// readPrefixes are the prefixes of the names of the requests that change nothing.
var readPrefixes = []string{"ApiVersions", "SASL", "Metadata", "Describe", "List"}

func isWrite(key int16) bool {
	return !slices.ContainsFunc(readPrefixes, func(prefix string) bool { return strings.HasPrefix(kmsg.NameForKey(key), prefix) })
}

// tracingHook creates a span for each request, including the client's own requests. A hook is given no context, so it
// keeps the context of Connect, through which it finds the activity's current poll.
type tracingHook struct{ ctx context.Context }

var _ interface {
	kgo.HookBrokerE2E
	kgo.HookBrokerConnect
} = tracingHook{}

func (t tracingHook) OnBrokerE2E(broker kgo.BrokerMetadata, key int16, trip kgo.BrokerE2E) {
	t.record(broker, telemetry.Request{Operation: kmsg.NameForKey(key), Writes: isWrite(key)}, trip.DurationE2E(), trip.Err())
}

// OnBrokerConnect records a failed connection, for which no request is recorded.
func (t tracingHook) OnBrokerConnect(broker kgo.BrokerMetadata, took time.Duration, _ net.Conn, err error) {
	if err != nil {
		t.record(broker, telemetry.Request{Operation: "connect"}, took, err)
	}
}

func (t tracingHook) record(broker kgo.BrokerMetadata, request telemetry.Request, took time.Duration, err error) {
	request.System, request.Server, request.Began = "kafka", broker.Host, time.Now().Add(-took)
	request.Start(t.ctx).End(0, err)
}
