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

// troubledEvents asks a function before it creates an Event.
type troubledEvents struct {
	corev1client.EventInterface
	trouble func(context.Context) error
}

func (e troubledEvents) Create(ctx context.Context, event *corev1.Event, options metav1.CreateOptions) (*corev1.Event, error) {
	if err := e.trouble(ctx); err != nil {
		return nil, err
	}
	return e.EventInterface.Create(ctx, event, options)
}

// recordTwice tells so many Events of one node, each twice, and returns what the API server and the log then hold.
func recordTwice(t *testing.T, node string, count int, trouble func(context.Context) error) ([]corev1.Event, string) {
	var log strings.Builder
	api := fake.NewSimpleClientset().CoreV1().Events(metav1.NamespaceDefault)
	events := newNodeEvents(troubledEvents{api, trouble}, slog.New(slog.NewTextHandler(&log, nil)))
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

func TestEachEventIsRecordedOnceThroughAHiccup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mended, node := time.Now().Add(eventRetryDelay), strings.Repeat("n", 253)
		events, log := recordTwice(t, node, 100, func(context.Context) error {
			if time.Now().Before(mended) {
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

func TestEventsThatCannotBeRecordedCostOneLine(t *testing.T) {
	for why, trouble := range map[string]func(context.Context) error{
		"forbidden": func(context.Context) error {
			return apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("no role"))
		},
		"too many wait": func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			count := map[string]int{"forbidden": 10, "too many wait": eventQueueSize}[why]
			events, log := recordTwice(t, "old-0", count, trouble)
			assert.Empty(t, events)
			assert.Contains(t, log, why)
			assert.Equal(t, 1, strings.Count(log, "\n"))
		})
	}
}
