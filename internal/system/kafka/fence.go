package kafka

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/fence"
)

// unansweredHook records each attempt at a write that got no answer, which the client's own retries would hide. kgo
// gives a hook no context, so the hook keeps the context of Connect.
type unansweredHook struct{ ctx context.Context }

var _ kgo.HookBrokerE2E = unansweredHook{}

func (hook unansweredHook) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, trip kgo.BrokerE2E) {
	if isWrite(key) && trip.BytesWritten > 0 && trip.Err() != nil {
		fence.RecordUnanswered(hook.ctx)
	}
}

// recordUnansweredOnTimeout records a write as unanswered if the caller or Kafka's controller stopped waiting for it,
// which unansweredHook cannot see. It returns err unchanged.
func recordUnansweredOnTimeout(ctx context.Context, err error) error {
	if errors.Is(err, kerr.RequestTimedOut) || err != nil && ctx.Err() != nil {
		fence.RecordUnanswered(ctx)
	}
	return err
}

// fenceCheckingClient calls fence.Check before each request that changes the cluster.
type fenceCheckingClient struct{ Client }

func (c fenceCheckingClient) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	return fenceCheckingRequestor{c.Client}.Request(ctx, request)
}

func (c fenceCheckingClient) Broker(id int32) kmsg.Requestor {
	return fenceCheckingRequestor{c.Client.Broker(id)}
}

type fenceCheckingRequestor struct{ next kmsg.Requestor }

func (r fenceCheckingRequestor) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	if isWrite(request.Key()) {
		if err := fence.Check(ctx); err != nil {
			return nil, err
		}
	}
	return r.next.Request(ctx, request)
}

// readPrefixes are the prefixes of the names of the requests that change nothing.
var readPrefixes = []string{"ApiVersions", "SASL", "Metadata", "Describe", "List"}

func isWrite(key int16) bool {
	return !slices.ContainsFunc(readPrefixes, func(prefix string) bool { return strings.HasPrefix(kmsg.NameForKey(key), prefix) })
}
