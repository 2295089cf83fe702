package kubernetes

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// minHistoryLength is how many versions back a watch can always start.
	minHistoryLength = 256
	// watchBufferSize is how many events may be unread before a watch is closed, as the API server closes a slow watch.
	watchBufferSize = 128
)

// event is one write to a stored object. Cluster.history has an event for each resource version after
// Cluster.compactedVersion.
type event struct {
	at            time.Time
	resource      string
	kind          watch.EventType
	before, after Object
}

func (c *Cluster) recordEvent(resource string, kind watch.EventType, before, after Object) {
	if len(c.history) == 2*minHistoryLength {
		c.history, c.compactedVersion = slices.Delete(c.history, 0, minHistoryLength), c.compactedVersion+minHistoryLength
	}
	c.history = append(c.history, event{time.Now(), resource, kind, before, after})
}

type watcher struct {
	resource string
	matches  func(Object) bool
	lag      time.Duration
	// version is the last resource version that the watcher has processed.
	version int

	// mutex is the only mutex in the package. It is needed because the watch's reader calls Stop from its own
	// goroutine.
	mutex   sync.Mutex
	events  chan watch.Event
	stopped bool
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

func (w *watcher) Stop() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if !w.stopped {
		w.stopped = true
		close(w.events)
	}
}

func (w *watcher) isStopped() bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.stopped
}

func (w *watcher) send(kind watch.EventType, object Object) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.stopped {
		return
	}
	select {
	case w.events <- watch.Event{Type: kind, Object: object}:
	default:
		w.stopped = true
		close(w.events)
	}
}

// startWatch opens a watch. If the transport serves the request with a lag, every later event of the watch is delayed
// by that lag.
func startWatch[T any, P objectPointer[T]](ctx context.Context, c caller, t *table[T, P], options metav1.ListOptions) (watch.Interface, error) {
	matches, err := c.selector(options)
	if err != nil {
		return nil, err
	}
	cluster, opened := c.cluster, false
	w := &watcher{resource: t.resource.Resource, matches: matches, events: make(chan watch.Event, watchBufferSize)}
	err = c.transport(ctx, c.request("watch", selectorText(options), false), func(lag time.Duration) error {
		if opened {
			return nil // the request is served again, but its watch is already open
		}
		w.lag = lag
		w.version, _ = strconv.Atoi(options.ResourceVersion)
		if w.version == 0 {
			w.version = cluster.version
			for _, row := range t.rows {
				if matches(row) {
					w.send(watch.Added, row)
				}
			}
		} else if w.version < cluster.compactedVersion {
			return apierrors.NewResourceExpired("too old resource version: " + options.ResourceVersion)
		}
		cluster.watchers, opened = append(cluster.watchers, w), true
		return nil
	})
	if err != nil {
		w.Stop()
		return nil, err
	}
	context.AfterFunc(ctx, w.Stop)
	return w, nil
}

func (c *Cluster) deliverEvents() {
	behind := false
	for _, w := range c.watchers {
		behind = behind || w.version < c.version
		if w.version < c.compactedVersion {
			w.Stop()
			continue
		}
		for _, e := range c.history[w.version-c.compactedVersion:] {
			if time.Since(e.at) < w.lag {
				break
			}
			w.version++
			if e.resource == w.resource {
				w.sendEvent(e)
			}
		}
	}
	if behind {
		c.watchers = slices.DeleteFunc(c.watchers, (*watcher).isStopped)
	}
}

// sendEvent sends an event that matches the selector. An object that starts or stops matching is reported as added or
// deleted.
func (w *watcher) sendEvent(e event) {
	switch was, is := e.before != nil && w.matches(e.before), e.kind != watch.Deleted && w.matches(e.after); {
	case was && is:
		w.send(watch.Modified, e.after)
	case is:
		w.send(watch.Added, e.after)
	case was:
		w.send(watch.Deleted, e.after)
	}
}

// EndWatches closes every watch, as a restart of the API server does. An informer then opens a new watch, unless its
// context has ended.
func (c *Cluster) EndWatches() {
	for _, w := range c.watchers {
		w.Stop()
	}
	c.watchers = nil
}
