//go:build soak

package e2e

import (
	"fmt"
	"testing"

	enumspb "go.temporal.io/api/enums/v1"
)

// Each case ends the upgrade during the first move of a pool. reset_test.go has the case that `make test` runs.
func TestAnUpgradeThatHasEndedDestroysNothing(t *testing.T) {
	const cluster, node = id + ".cluster.streaming.broker", id + ".node.old-0"
	for name, command := range map[string]string{
		"a reset to the last task":             "reset --type LastWorkflowTask --workflow-id " + id,
		"a reset of the cluster's workflow":    "reset --type FirstWorkflowTask --workflow-id " + cluster,
		"a reset of the node's workflow":       "reset --type LastWorkflowTask --workflow-id " + node,
		"the cluster's workflow is terminated": "terminate --workflow-id " + cluster,
		"the node's workflow is terminated":    "terminate --workflow-id " + node,
		"the upgrade is terminated":            "terminate --workflow-id " + id,
	} {
		t.Run(name, func(t *testing.T) { endMidMove(t, func(*runner) string { return command }) })
	}
	t.Run("a reset to the middle", func(t *testing.T) {
		endMidMove(t, func(r *runner) string {
			var tasks []int64
			for _, event := range r.histories()[id].Events {
				if event.EventType == enumspb.EVENT_TYPE_WORKFLOW_TASK_COMPLETED {
					tasks = append(tasks, event.EventId)
				}
			}
			return fmt.Sprintf("reset --event-id %d --workflow-id %s", tasks[len(tasks)/2], id)
		})
	})
}
