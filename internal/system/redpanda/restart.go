package redpanda

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
)

// memberInMaintenance returns the member that is in maintenance mode. Redpanda allows only one at a time, even if that
// member is dead.
func (view brokerView) memberInMaintenance() (member, bool) {
	return lists.Find(view.members, func(m member) bool { return m.Maintenance.Draining })
}

func (view brokerView) describe(m member) string {
	place, state := "no pod", "dead"
	if pod := system.PodAt(view.pods, m.Address); pod != nil {
		place = "pod " + pod.Name
	}
	if m.isAlive() {
		state = "alive"
	}
	return fmt.Sprintf("broker %d (%s, %s)", *m.ID, place, state)
}

func (c *cluster) TransferLeadership(ctx context.Context, id int32, undoLog system.UndoLog) (system.Readiness, error) {
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil {
		return system.Readiness{}, err
	}
	view, self, err := c.findMember(ctx, id)
	if err != nil {
		return system.Readiness{}, err
	}
	inMaintenance, hasMaintenance := view.memberInMaintenance()
	otherIsInMaintenance := hasMaintenance && *inMaintenance.ID != id
	if otherIsInMaintenance && !entries.ownsMaintenance(*inMaintenance.ID) {
		// The broker is not added to the undo log yet. If somebody else puts it into maintenance mode during this wait,
		// Decant must not take it out again.
		return system.Pendingf("%s to leave maintenance mode, which Redpanda allows to one broker at a time", view.describe(inMaintenance)), nil
	}
	if !self.Maintenance.Draining && !entries.ownsMaintenance(id) {
		entries.InMaintenance = append(entries.InMaintenance, id)
		if err := undoLog.Save(ctx, entries); err != nil {
			return system.Readiness{}, err
		}
	}
	pod, err := c.confirmedPod(ctx, view, self)
	switch {
	case err != nil && self.isDead():
		return system.Readiness{}, nil // a dead broker leads nothing, so stopping it does no harm
	case err != nil:
		return system.Readiness{}, err
	case otherIsInMaintenance || len(view.members) == 1:
		return c.probeRestartRisks(ctx, pod)
	}
	if !self.Maintenance.Draining {
		err := c.admin.put(ctx, view.pod, brokerPath(id, "maintenance"), nil)
		if hasStatus(err, http.StatusBadRequest) { // the member list did not yet show another broker in maintenance mode
			return system.Pendingf("Redpanda to let broker %d into maintenance mode (%v)", id, err), nil
		}
		if err != nil {
			return system.Readiness{}, err
		}
	}
	// The member list has the maintenance status too, but from a cached report that may describe an earlier
	// maintenance.
	var ownStatus maintenanceStatus
	switch err := c.admin.get(ctx, pod, "/v1/maintenance", &ownStatus); {
	case err != nil:
		return system.Readiness{}, err
	case ownStatus.Draining && ownStatus.Finished:
		return c.probeRestartRisks(ctx, pod)
	case ownStatus.Failed > 0:
		return system.Pendingf("broker %d to transfer its leadership, which has failed for %d partitions", id, ownStatus.Failed), nil
	}
	return system.Pendingf("broker %d to transfer its leadership", id), nil
}

// RestoreLeadership takes the broker out of maintenance mode. The undo log keeps the broker's entry until a read
// confirms the change, because a repeated call would otherwise assume that somebody else had started the maintenance.
func (c *cluster) RestoreLeadership(ctx context.Context, id int32, undoLog system.UndoLog) (system.Readiness, error) {
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil {
		return system.Readiness{}, err
	}
	if err := c.resumeRecovery(ctx, id, &entries, undoLog); err != nil || !entries.ownsMaintenance(id) {
		return system.Readiness{}, err
	}
	view, err := c.readView(ctx, noBroker)
	if err != nil {
		return system.Readiness{}, err
	}
	self, _ := view.member(id)
	if pod := system.PodAt(view.pods, self.Address); pod != nil && pod.DeletionTimestamp != nil && self.isAlive() {
		return system.Pendingf("%s to stop, as its preStop hook may still enter maintenance mode", pod.Name), nil
	}
	// The write is sent whatever the member list shows, because the list might not show the maintenance yet.
	if len(view.members) > 1 || self.Maintenance.Draining {
		if err := c.leaveMaintenance(ctx, view, id); err != nil {
			return system.Readiness{}, err
		}
		if view, err = c.readView(ctx, noBroker); err != nil {
			return system.Readiness{}, err
		}
	}
	if self, _ := view.member(id); self.Maintenance.Draining {
		return system.Pendingf("broker %d to leave maintenance mode", id), nil
	}
	entries.InMaintenance = slices.DeleteFunc(entries.InMaintenance, func(entry int32) bool { return entry == id })
	return system.Readiness{}, undoLog.Save(ctx, entries)
}

func (c *cluster) leaveMaintenance(ctx context.Context, view brokerView, id int32) error {
	err := c.admin.call(ctx, view.pod, http.MethodDelete, brokerPath(id, "maintenance"), nil, nil)
	if hasStatus(err, http.StatusNotFound) { // a removed member is not in maintenance mode
		return nil
	}
	return err
}

// ClearStaleMaintenance takes a ghost broker out of maintenance mode. A ghost stays in that mode under charts whose
// postStart hook ends maintenance only for the pod's current broker id.
func (c *cluster) ClearStaleMaintenance(ctx context.Context) (string, error) {
	view, err := c.readView(ctx, noBroker)
	if err != nil {
		return "", err
	}
	inMaintenance, hasMaintenance := view.memberInMaintenance()
	if !hasMaintenance || !inMaintenance.isDead() {
		return "", nil
	}
	successor, isProven := c.successorOf(ctx, view, inMaintenance)
	if !isProven {
		return "", nil
	}
	if err := c.leaveMaintenance(ctx, view, *inMaintenance.ID); err != nil {
		return "", err
	}
	return fmt.Sprintf("took dead broker %d out of maintenance mode, since %s has replaced it", *inMaintenance.ID, view.describe(successor)), nil
}

// successorOf returns the live member that runs in the pod at a dead member's address. The pod itself must confirm
// which member it runs, so a pod that does not answer has no successor.
func (c *cluster) successorOf(ctx context.Context, view brokerView, dead member) (member, bool) {
	pod, err := view.runningPod(dead)
	if err != nil {
		return member{}, false
	}
	identity, err := c.Identify(ctx, pod)
	if err != nil || identity.ClusterID != view.clusterID || identity.BrokerID == *dead.ID {
		return member{}, false
	}
	m, _ := view.member(identity.BrokerID)
	return m, m.isAlive() && inventory.HasAddress(pod, m.Address)
}

// The probes came with Redpanda 25.1, and describe the broker that answers.
const (
	// With the default limit of 128 partitions, one large topic could hide the others.
	preRestartProbe  = "/v1/broker/pre_restart_probe?limit=1000000"
	postRestartProbe = "/v1/broker/post_restart_probe"
)

func (c *cluster) probeRestartRisks(ctx context.Context, pod *corev1.Pod) (system.Readiness, error) {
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

// catchUpByHealth is CatchUp for releases without the probes. It reads the health overview from the restarted broker
// itself, because another broker's cached report may date from before the stop.
func (c *cluster) catchUpByHealth(ctx context.Context, pod *corev1.Pod, id int32) (system.Readiness, error) {
	var overview healthOverview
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
	// The cluster is unhealthy but lists no affected partition. That is trusted only if none of the reasons can make
	// those lists incomplete.
	listsAreComplete := len(overview.Reasons) > 0 && lists.All(overview.Reasons, func(reason string) bool {
		return reason == "nodes_down" || reason == "high_disk_usage_nodes"
	})
	if !listsAreComplete || slices.Contains(overview.NodesDown, id) {
		return system.Pendingf("broker %d to rejoin: %s", id, overview.problems()[0]), nil
	}
	return system.Readiness{}, nil
}
