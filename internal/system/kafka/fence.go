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

// unansweredHook calls fence.RecordUnanswered for each attempt at a write that got no answer, because the write may
// still take effect. Only a hook sees every attempt, since the kgo client retries by itself. kgo gives a hook no
// context, so the hook keeps the context that was passed to System.Connect.
type unansweredHook struct{ ctx context.Context }

var _ kgo.HookBrokerE2E = unansweredHook{}

func (hook unansweredHook) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, trip kgo.BrokerE2E) {
	if isWrite(key) && trip.BytesWritten > 0 && trip.Err() != nil {
		fence.RecordUnanswered(hook.ctx)
	}
}

// recordUnansweredOnTimeout records a write as unanswered if ctx ended during the write, or if Kafka answered that the
// write timed out. unansweredHook sees neither case. The function returns err unchanged.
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

// readRequestPrefixes are the prefixes of the names of the requests that change nothing.
var readRequestPrefixes = []string{"ApiVersions", "SASL", "Metadata", "Describe", "List", "OffsetFetch"}

func isWrite(key int16) bool {
	return !slices.ContainsFunc(readRequestPrefixes, func(prefix string) bool { return strings.HasPrefix(kmsg.NameForKey(key), prefix) })
}
