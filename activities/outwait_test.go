package activities

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAWriteInDoubtIsOutwaitedForWhatIsLeftOfTheLimit(t *testing.T) {
	started := time.Unix(1e9, 0)
	for age, wait := range map[time.Duration]time.Duration{0: time.Minute, 40 * time.Second: 20 * time.Second, time.Hour: 0, -time.Hour: time.Minute} {
		ctx, _ := activityContext(t)
		a := &Activities{Clock: &skippingClock{now: started}, PollInterval: time.Second, LateWriteLimit: time.Minute}
		outcome, err := a.Outwait(ctx, Call{}, started.Add(-age))
		require.NoError(t, err)
		assert.True(t, outcome.Done)
		assert.Equal(t, wait, a.Clock.Since(started).Truncate(a.PollInterval), "a doubt from %s ago", age)
	}
}
