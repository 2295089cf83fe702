package redpanda

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
)

// The probes came with Redpanda 25.1, and describe the broker that answers.
const (
	// With the default limit of 128 partitions, one large topic could hide the others.
	preRestartProbe  = "/v1/broker/pre_restart_probe?limit=1000000"
	postRestartProbe = "/v1/broker/post_restart_probe"
)

func (c *cluster) probeRisks(ctx context.Context, pod *corev1.Pod) (system.Readiness, error) {
	var answer restartRisks
	switch err := c.admin.get(ctx, pod, preRestartProbe, &answer); {
	case hasStatus(err, http.StatusNotFound):
		return system.Readiness{}, nil
	case err != nil:
		return system.Readiness{}, err
	case len(answer.Risks) == 0:
		return system.Readiness{}, fmt.Errorf("the pre-restart probe of %s gave an answer without its lists of risks", pod.Name)
	}
	return system.Readiness{AtRisk: answer.topics()}, nil
}

func (c *cluster) CatchUp(ctx context.Context, id int32) (system.Readiness, error) {
	view, self, err := c.findMember(ctx, id)
	if err != nil {
		return system.Readiness{}, err
	}
	pod, err := c.confirmedPod(ctx, view, self)
	switch {
	case !self.isAlive() && err != nil:
		return system.Pendingf("broker %d to return (%v)", id, err), nil
	case !self.isAlive():
		return system.Pendingf("broker %d to rejoin", id), nil
	case err != nil:
		return system.Readiness{}, err
	}
	var probe struct {
		Percent *int `json:"load_reclaimed_pc"`
	}
	switch err := c.admin.get(ctx, pod, postRestartProbe, &probe); {
	case hasStatus(err, http.StatusNotFound):
		return c.catchUpByHealth(ctx, pod, id)
	case err != nil:
		return system.Readiness{}, err
	case probe.Percent == nil:
		return system.Readiness{}, fmt.Errorf("the post-restart probe of %s gave an answer without load_reclaimed_pc", pod.Name)
	case *probe.Percent < 100:
		return system.Pendingf("broker %d to catch up: %d%% of its replicas are in sync", id, *probe.Percent), nil
	}
	return system.Readiness{}, nil
}

// catchUpByHealth is for releases without the probes. It asks the restarted broker itself, because another broker's
// cached report may date from before the stop.
func (c *cluster) catchUpByHealth(ctx context.Context, pod *corev1.Pod, id int32) (system.Readiness, error) {
	var overview health
	switch err := c.admin.get(ctx, pod, "/v1/cluster/health_overview", &overview); {
	case err != nil:
		return system.Readiness{}, err
	case overview.Healthy == nil:
		return system.Readiness{}, fmt.Errorf("%s gave an incomplete health overview", pod.Name)
	case *overview.Healthy:
		return system.Readiness{}, nil
	case len(overview.Leaderless)+len(overview.UnderReplicated) > 0:
		return system.Pendingf("broker %d to catch up on %s", id, wording.Enumerate(slices.Concat(overview.Leaderless, overview.UnderReplicated))), nil
	}
	// The empty lists are trusted only if the cluster is unhealthy for reasons that do not make the lists incomplete.
	listsAreComplete := len(overview.Reasons) > 0 && lists.All(overview.Reasons, func(reason string) bool {
		return reason == "nodes_down" || reason == "high_disk_usage_nodes"
	})
	if !listsAreComplete || slices.Contains(overview.NodesDown, id) {
		return system.Pendingf("broker %d to rejoin: %s", id, overview.problems()[0]), nil
	}
	return system.Readiness{}, nil
}
