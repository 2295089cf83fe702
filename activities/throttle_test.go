package activities

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/pacing"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/upgrade"
)

// fakePacer reports a load, and then answers the change of the limit with err.
type fakePacer struct {
	system.Pacer
	load     observed.Load
	onChange func()
	err      error
}

func (p fakePacer) Pace(_ context.Context, _ system.UndoLog, decide func(observed.Load) (upgrade.Rate, error)) error {
	if _, err := decide(p.load); err != nil {
		return err
	}
	if p.onChange != nil {
		p.onChange()
	}
	return p.err
}

func TestAStepWhoseMoveHasNotBegunLeavesOtherMovesAndTheLockAlone(t *testing.T) {
	withFixture(t, brokers.Redpanda, brokers.ExternalVoters, func(f *fixture) {
		lock, err := f.Kube.RequireLock(f.ctx, f.call.Owner, f.cluster)
		require.NoError(f.t, err)
		for _, isMoving := range []bool{false, true} {
			var isChanged bool
			pacer := fakePacer{load: observed.Load{Probes: []observed.Probe{{Broker: 1}}}, onChange: func() { isChanged = true }}
			throttler := &throttler{a: f.Activities, throttle: upgrade.ThrottleAuto, isMoving: isMoving}
			require.NoError(f.t, throttler.pace(f.ctx, session{lock: lock}, pacer))
			var stored pacing.State
			require.NoError(f.t, lock.Recorded(kube.ThrottleAnnotation, &stored))
			assert.Equal(f.t, isMoving, isChanged)
			assert.Equal(f.t, isMoving, stored.Rate > 0)
			assert.NotZero(f.t, throttler.state.Limit(), "the move starts with a limit")
		}
	})
}

func TestTheStatusShowsTheOldLimitUntilTheBrokersHaveTheNewOne(t *testing.T) {
	withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
		lock, err := f.Kube.RequireLock(f.ctx, f.call.Owner, f.cluster)
		require.NoError(f.t, err)
		throttler := &throttler{a: f.Activities, throttle: upgrade.ThrottleAuto, isMoving: true}
		progressAfter := func(pacer fakePacer) (progress upgrade.Progress) {
			f.elapse(pacing.Interval)
			require.NoError(f.t, throttler.pace(f.ctx, session{lock: lock}, pacer))
			throttler.show(&progress)
			return progress
		}
		limit := progressAfter(fakePacer{}).Throttle
		require.NotZero(f.t, limit)

		brokerDown := observed.Load{DownBrokers: []int32{1}}
		for range 2 {
			progress := progressAfter(fakePacer{load: brokerDown, err: errors.New("no answer")})
			assert.Equal(f.t, limit, progress.Throttle)
			assert.Contains(f.t, progress.ThrottleReason, "broker 1 is down, but Decant could not change the limit: no answer")
		}
		brokerDown.Ceiling = 10 << 20
		assert.Zero(f.t, progressAfter(fakePacer{load: brokerDown}).Throttle, "Kafka throttles only the listed replicas")
		brokerDown.CeilingAlwaysApplies = true
		assert.EqualValues(f.t, 10<<20, progressAfter(fakePacer{load: brokerDown}).Throttle)
	})
}
