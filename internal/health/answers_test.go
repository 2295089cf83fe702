package health_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/observed"
)

func TestAllProvidersMustReportThatTheMachineHasStopped(t *testing.T) {
	off, goneState := health.ProviderAnswer{State: "off", OffOrGone: true}, health.ProviderAnswer{State: "gone", OffOrGone: true}
	state, whyUnproven := health.CombineAnswers(map[string]health.ProviderAnswer{"a": off, "b": goneState})
	assert.Equal(t, observed.MachineState{Provider: "a", State: "off"}, state)
	assert.Empty(t, whyUnproven)
	for want, answers := range map[string]map[string]health.ProviderAnswer{
		"no provider knows":                  nil,
		"b says that the machine is running": {"a": off, "b": {State: "running"}},
		"b cannot be asked: throttled":       {"a": off, "b": {Err: errors.New("throttled")}},
	} {
		state, whyUnproven := health.CombineAnswers(answers)
		assert.Zero(t, state, want)
		assert.Contains(t, whyUnproven, want)
	}
}
