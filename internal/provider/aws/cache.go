package aws

import (
	"maps"
	"sync"
	"time"
)

// cache keeps values for a fixed time. Decant calls the provider in polling loops, and AWS's rate limits apply to the
// whole account.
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

func (m *cache[V]) get(key string) (value V, known bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if entry, found := m.entries[key]; found && m.now().Before(entry.expires) {
		return entry.value, true
	}
	return value, false
}

func (m *cache[V]) put(key string, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	maps.DeleteFunc(m.entries, func(_ string, entry cacheEntry[V]) bool { return !now.Before(entry.expires) })
	m.entries[key] = cacheEntry[V]{value, now.Add(m.ttl)}
}

// getOrRead returns the cached value, or else reads and caches it. Errors are not cached.
func (m *cache[V]) getOrRead(key string, read func() (V, error)) (V, error) {
	if value, known := m.get(key); known {
		return value, nil
	}
	value, err := read()
	if err == nil {
		m.put(key, value)
	}
	return value, err
}
