package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/decant/decant/internal/fence"
)

// doubting sees each try of a write, which the client's own retries would hide. Like tracing, it keeps the context of Connect.
type doubting struct{ work context.Context }

var _ kgo.HookBrokerE2E = doubting{}

func (d doubting) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, trip kgo.BrokerE2E) {
	if writes(key) && trip.BytesWritten > 0 && trip.Err() != nil {
		fence.Raise(d.work)
	}
}

// doubtIfCutShort is for what the hook cannot see: a write that the caller or the controller stopped waiting for.
func doubtIfCutShort(ctx context.Context, err error) error {
	if errors.Is(err, kerr.RequestTimedOut) || err != nil && ctx.Err() != nil {
		fence.Raise(ctx)
	}
	return err
}
