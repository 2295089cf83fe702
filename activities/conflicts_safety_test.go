package activities

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/upgrade"
)

// pauseOperator pauses a Redpanda resource, which keeps the given finalizers.
func pauseOperator(f *fixture, finalizers ...string) {
	pause := model.OperatorPause{Cluster: f.cluster, APIVersion: "cluster.redpanda.com/v1alpha2", Name: "broker"}
	resource := redpandaResource(pause)
	resource.SetFinalizers(finalizers)
	f.Kube.WithCustom(dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), resource))
	require.NoError(f.t, conflicts.Pause(f.ctx, f.Kube, f.call.Owner, f.cluster, []model.OperatorPause{pause}))
}

func TestNothingBeginsUntilTheOperatorIsPaused(t *testing.T) {
	request, err := upgrade.ParseRequest([]byte(`{"nodes":["old-0"],"provider":"cloud","surge":"never"}`))
	require.NoError(t, err)
	prepare := func(f *fixture) {
		f.lockAndCordon("old-0")
		pauseOperator(f)
	}
	for name, step := range map[string]func(*fixture) string{
		"AcquireLocks": acquireLocks,
		"SteerNewPods": func(f *fixture) string { return runActivity(f, f.SteerNewPods, Steering{Cluster: f.cluster}) },
		"InspectWave": func(f *fixture) string {
			return runActivity(f, f.InspectWave, WaveInspection{Request: request, Remaining: model.RemainingNodes{Nodes: request.Nodes}, Clusters: []model.ClusterRef{f.cluster}})
		},
	} {
		t.Run(name, guardTest{system: brokers.Redpanda, prepare: prepare, run: step, effects: []any{succeeds}, unsafeCases: map[string]unsafeCase{
			"it still has its finalizer": {"has not confirmed that it is paused", func(f *fixture) { pauseOperator(f, "operator.redpanda.com/finalizer") }},
		}}.test)
	}
}

type fakeSuspender struct {
	provider.Provider
	suspended []string
	// firstAnswer is the result of the first call. Later calls succeed.
	firstAnswer error
}

func (r *fakeSuspender) SuspendAutoscaling(_ context.Context, _ string, machines []model.Machine) error {
	for _, machine := range machines {
		r.suspended = append(r.suspended, machine.Node)
	}
	defer func() { r.firstAnswer = nil }()
	return r.firstAnswer
}

func (*fakeSuspender) EndRun(context.Context, string) error { return nil }

func TestAutoscalingIsSuspendedOnlyForLockedNodes(t *testing.T) {
	withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
		cloud := &fakeSuspender{}
		f.Providers["cloud"] = cloud
		f.lockAndCordon("old-0")
		runActivity(f, f.SuspendAutoscaling, AutoscalingSuspension{Provider: "cloud", Nodes: []string{"old-0", "old-1"}})
		assert.Equal(f.t, []string{"old-0"}, cloud.suspended)
	})
}

func TestAnUnansweredSuspensionOfAutoscalingIsReported(t *testing.T) {
	for answer, unanswered := range map[error]bool{nil: false, &provider.Refusal{}: false, context.DeadlineExceeded: true} {
		withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
			f.Providers["cloud"] = &fakeSuspender{firstAnswer: answer}
			result := runActivity(f, f.SuspendAutoscaling, AutoscalingSuspension{Provider: "cloud"})
			assert.Equal(f.t, unanswered, strings.Contains(result, "doubtedAt"), result)
		})
	}
}
