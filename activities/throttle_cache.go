package activities

import (
	"maps"
	"sync"
	"time"

	"github.com/decant/decant/internal/model"
)

// throttlerCache passes a throttler's readings from one execution of a step to the next, if the same worker runs both.
// Without it, every report of progress would leave the policy without signals for some seconds.
type throttlerCache struct {
	mutex   sync.Mutex
	entries map[throttlerKey]cachedThrottler
}

// throttlerKey identifies one execution of a step that waits for a move.
type throttlerKey struct {
	owner       Owner
	cluster     model.ClusterRef
	pod         string
	reportCount int
}

type cachedThrottler struct {
	*throttler
	storedAt time.Time
}

func (c *throttlerCache) put(key throttlerKey, t *throttler, now time.Time) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.entries == nil {
		c.entries = map[throttlerKey]cachedThrottler{}
	}
	c.entries[key] = cachedThrottler{t, now}
}

// take removes and returns a throttler, or returns nil. It also drops the entries whose steps have gone to other workers.
func (c *throttlerCache) take(key throttlerKey, now time.Time) *throttler {
	const freshFor = 10 * time.Second
	c.mutex.Lock()
	defer c.mutex.Unlock()
	maps.DeleteFunc(c.entries, func(_ throttlerKey, entry cachedThrottler) bool { return now.Sub(entry.storedAt) > freshFor })
	defer delete(c.entries, key)
	return c.entries[key].throttler
}
