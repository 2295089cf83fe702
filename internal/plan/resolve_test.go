package plan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func TestASelectorResolvesInOrderOfName(t *testing.T) {
	w := plantest.ThreeBrokers()
	slices.Reverse(w.Nodes)
	nodes, err := plan.ResolveNodes(w.Objects, upgrade.Request{Selector: "pool=old"})
	require.NoError(t, err)
	require.Equal(t, []string{"old-0", "old-1", "old-2"}, nodes)
}

func TestARequestThatMatchesNoNodeIsBadInput(t *testing.T) {
	for want, request := range map[string]upgrade.Request{
		"unknown node old-9":         {Nodes: []string{"old-0", "old-9"}},
		`"pool=odl" matches no node`: {Selector: "pool=odl"},
	} {
		_, err := plan.ResolveNodes(plantest.ThreeBrokers().Objects, request)
		require.ErrorAs(t, err, new(*upgrade.InputError), want)
		require.ErrorContains(t, err, want)
	}
}
