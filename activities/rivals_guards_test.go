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
func pauseOperator(s *scene, finalizers ...string) {
	pause := model.OperatorPause{Cluster: s.cluster, APIVersion: "cluster.redpanda.com/v1alpha2", Name: "broker"}
	resource := redpandaResource(pause)
	resource.SetFinalizers(finalizers)
	s.Kube.WithCustom(dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), resource))
	require.NoError(s.t, conflicts.Pause(s.ctx, s.Kube, s.call.Owner, s.cluster, []model.OperatorPause{pause}))
}

func TestNothingBeginsBesideAnOperatorThatHasNotStopped(t *testing.T) {
	request, err := upgrade.ParseRequest([]byte(`{"nodes":["old-0"],"provider":"cloud","surge":"never"}`))
	require.NoError(t, err)
	prepare := func(s *scene) {
		s.take("old-0")
		pauseOperator(s)
	}
	for name, step := range map[string]func(*scene) string{
		"Lock":  lock,
		"Steer": func(s *scene) string { return perform(s, s.SteerNewPods, Steering{Cluster: s.cluster}) },
		"InspectWave": func(s *scene) string {
			return perform(s, s.InspectWave, WaveInspection{Request: request, Remaining: model.RemainingNodes{Nodes: request.Nodes}, Clusters: []model.ClusterRef{s.cluster}})
		},
	} {
		t.Run(name, trial{system: brokers.Redpanda, prepare: prepare, step: step, effects: []any{passed}, obstacle: map[string]obstacle{
			"it still has its finalizer": {"has not shown that it is paused", func(s *scene) { pauseOperator(s, "operator.redpanda.com/finalizer") }},
		}}.run)
	}
}

type restrainer struct {
	provider.Provider
	restrained []string
	// firstAnswer is given once.
	firstAnswer error
}

func (r *restrainer) SuspendAutoscaling(_ context.Context, _ string, machines []model.Machine) error {
	for _, machine := range machines {
		r.restrained = append(r.restrained, machine.Node)
	}
	defer func() { r.firstAnswer = nil }()
	return r.firstAnswer
}

func (*restrainer) ResumeAutoscaling(context.Context, string) error { return nil }

func TestOnlyTheMachinesThatTheUpgradeHoldsAreRestrained(t *testing.T) {
	play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
		cloud := &restrainer{}
		s.Providers["cloud"] = cloud
		s.take("old-0")
		perform(s, s.SuspendAutoscaling, AutoscalingSuspension{Provider: "cloud", Nodes: []string{"old-0", "old-1"}})
		assert.Equal(s.t, []string{"old-0"}, cloud.restrained)
	})
}

func TestARestraintIsInDoubtUnlessItWasAnswered(t *testing.T) {
	for answer, doubted := range map[error]bool{nil: false, &provider.Refusal{}: false, context.DeadlineExceeded: true} {
		play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
			s.Providers["cloud"] = &restrainer{firstAnswer: answer}
			result := perform(s, s.SuspendAutoscaling, AutoscalingSuspension{Provider: "cloud"})
			assert.Equal(s.t, doubted, strings.Contains(result, "doubtedAt"), result)
		})
	}
}
