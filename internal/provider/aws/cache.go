package aws

import (
	"maps"
	"sync"
	"time"
)

// cache keeps values for a fixed time. It saves requests, because Decant polls the provider, and AWS's rate limits are
// shared by the whole account.
type cache[V any] struct {
	now func() time.Time
	ttl time.Duration

	mu      sync.Mutex
	entries map[string]cacheEntry[V]
}

type cacheEntry[V any] struct {
	value   V
	expires time.Time
}

func newCache[V any](now func() time.Time, ttl time.Duration) *cache[V] {
	return &cache[V]{now: now, ttl: ttl, entries: map[string]cacheEntry[V]{}}
}

func (c *cache[V]) get(key string) (value V, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry, found := c.entries[key]; found && c.now().Before(entry.expires) {
		return entry.value, true
	}
	return value, false
}

func (c *cache[V]) put(key string, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.now()
	maps.DeleteFunc(c.entries, func(_ string, entry cacheEntry[V]) bool { return !now.Before(entry.expires) })
	c.entries[key] = cacheEntry[V]{value, now.Add(c.ttl)}
}

// getOrRead returns the cached value, or else reads and caches it. Errors are not cached.
func (c *cache[V]) getOrRead(key string, read func() (V, error)) (V, error) {
	if value, known := c.get(key); known {
		return value, nil
	}
	value, err := read()
	if err == nil {
		c.put(key, value)
	}
	return value, err
}
