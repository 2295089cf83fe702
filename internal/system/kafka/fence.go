package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/fence"
)

// unansweredHook records each attempt at a write that got no answer, which the client's own retries would hide. A hook
// is given no context, so it keeps the context of Connect.
type unansweredHook struct{ ctx context.Context }

var _ kgo.HookBrokerE2E = unansweredHook{}

func (d unansweredHook) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, trip kgo.BrokerE2E) {
	if isWrite(key) && trip.BytesWritten > 0 && trip.Err() != nil {
		fence.RecordUnanswered(d.ctx)
	}
}

// recordUnansweredOnTimeout records a write that the caller or the controller stopped waiting for. unansweredHook
// cannot see those cases. It returns err unchanged.
func recordUnansweredOnTimeout(ctx context.Context, err error) error {
	if errors.Is(err, kerr.RequestTimedOut) || err != nil && ctx.Err() != nil {
		fence.RecordUnanswered(ctx)
	}
	return err
}

// fencedClient checks the fence before each request that changes the cluster.
type fencedClient struct{ Client }

func (c fencedClient) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	return fencedRequestor{c.Client}.Request(ctx, request)
}

func (c fencedClient) Broker(id int32) kmsg.Requestor { return fencedRequestor{c.Client.Broker(id)} }

type fencedRequestor struct{ next kmsg.Requestor }

func (r fencedRequestor) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	if isWrite(request.Key()) {
		if err := fence.Check(ctx); err != nil {
			return nil, err
		}
	}
	return r.next.Request(ctx, request)
}
