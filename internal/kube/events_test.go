package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/fake"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/decant/decant/internal/telemetry"
)

// failingEvents calls fail before it creates an Event, and returns its error.
type failingEvents struct {
	corev1client.EventInterface
	fail func(context.Context) error
}

func (e failingEvents) Create(ctx context.Context, event *corev1.Event, options metav1.CreateOptions) (*corev1.Event, error) {
	if err := e.fail(ctx); err != nil {
		return nil, err
	}
	return e.EventInterface.Create(ctx, event, options)
}

// recordTwice records count Events of one node, each twice. It returns the Events that were created, and the log.
func recordTwice(t *testing.T, node string, count int, fail func(context.Context) error) ([]corev1.Event, string) {
	var log strings.Builder
	api := fake.NewSimpleClientset().CoreV1().Events(metav1.NamespaceDefault)
	events := newNodeEvents(failingEvents{api, fail}, slog.New(slog.NewTextHandler(&log, nil)))
	began := time.Now()
	for i := range 2 * count {
		events.Record(telemetry.Event{Node: node, ID: fmt.Sprint(i / 2), Reason: "UpgradeStep"})
	}
	require.Zero(t, time.Since(began), "recording waits for nothing")
	events.Close()
	require.LessOrEqual(t, time.Since(began), eventFlushTimeout)
	list, err := api.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return list.Items, log.String()
}

func TestEachEventIsRecordedOnceDespiteABriefOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recovered, node := time.Now().Add(eventRetryDelay), strings.Repeat("n", 253)
		events, log := recordTwice(t, node, 100, func(context.Context) error {
			if time.Now().Before(recovered) {
				return errors.New("no answer")
			}
			return nil
		})
		require.Len(t, events, 100)
		assert.Empty(t, log)
		assert.Empty(t, validation.IsDNS1123Subdomain(events[0].Name))
		assert.EqualValues(t, node, events[0].InvolvedObject.UID)
	})
}

func TestDroppedEventsAreLoggedOnlyOnce(t *testing.T) {
	for why, fail := range map[string]func(context.Context) error{
		"forbidden": func(context.Context) error {
			return apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("no role"))
		},
		"the queue is full": func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			count := map[string]int{"forbidden": 10, "the queue is full": eventQueueSize}[why]
			events, log := recordTwice(t, "old-0", count, fail)
			assert.Empty(t, events)
			assert.Contains(t, log, why)
			assert.Equal(t, 1, strings.Count(log, "\n"))
		})
	}
}
