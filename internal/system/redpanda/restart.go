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

// memberInMaintenance returns the broker that is in maintenance mode, if any. Redpanda allows only one such broker at a
// time, and a dead broker counts too.
func (view brokerView) memberInMaintenance() (member, bool) {
	return lists.Find(view.members, func(m member) bool { return m.Maintenance.Draining })
}

func (view brokerView) describe(m member) string {
	place, state := "no pod", "dead"
	if pod := system.PodAt(view.brokerPods, m.Address); pod != nil {
		place = "pod " + pod.Name
	}
	if m.isAlive() {
		state = "alive"
	}
	return fmt.Sprintf("broker %d (%s, %s)", *m.ID, place, state)
}

// TransferLeadership puts a broker into maintenance mode, in which Redpanda moves the broker's leadership to other
// brokers. It reports whether the broker may stop.
func (c *cluster) TransferLeadership(ctx context.Context, id int32, undoLog system.UndoLog) (system.Readiness, error) {
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil {
		return system.Readiness{}, err
	}
	view, broker, err := c.findMember(ctx, id)
	if err != nil {
		return system.Readiness{}, err
	}
	inMaintenance, anyInMaintenance := view.memberInMaintenance()
	otherIsInMaintenance := anyInMaintenance && *inMaintenance.ID != id
	if otherIsInMaintenance && !entries.mustEndMaintenance(*inMaintenance.ID) {
		// Do not add the given broker to the undo log yet. If somebody else puts that broker into maintenance mode
		// during this wait, Decant must not take it out again.
		return system.Pendingf("%s to leave maintenance mode, which Redpanda allows to one broker at a time", view.describe(inMaintenance)), nil
	}
	if !broker.Maintenance.Draining && !entries.mustEndMaintenance(id) {
		entries.InMaintenance = append(entries.InMaintenance, id)
		if err := undoLog.Save(ctx, entries); err != nil {
			return system.Readiness{}, err
		}
	}
	pod, err := c.confirmedPod(ctx, view, broker)
	switch {
	case err != nil && broker.isDead():
		return system.Readiness{}, nil // a dead broker leads nothing, so stopping it does no harm
	case err != nil:
		return system.Readiness{}, err
	case otherIsInMaintenance || len(view.members) == 1:
		return c.probeRestartRisks(ctx, pod)
	}
	if !broker.Maintenance.Draining {
		err := c.admin.put(ctx, view.pod, brokerPath(id, "maintenance"), nil)
		if hasStatus(err, http.StatusBadRequest) { // the member list did not yet show another broker in maintenance mode
			return system.Pendingf("Redpanda to let broker %d into maintenance mode (%v)", id, err), nil
		}
		if err != nil {
			return system.Readiness{}, err
		}
	}
	// Ask the broker itself for its maintenance status. The member list has that status too, but from a cached report
	// that may describe an earlier maintenance.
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

// RestoreLeadership takes the broker out of maintenance mode, and undoes DelayRecovery for it. The broker's entry stays
// in the undo log until a read confirms that the maintenance has ended. Without the entry, a repeated call would assume
// that somebody else had started the maintenance, and would leave it on.
func (c *cluster) RestoreLeadership(ctx context.Context, id int32, undoLog system.UndoLog) (system.Readiness, error) {
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil {
		return system.Readiness{}, err
	}
	if err := c.resumeRecovery(ctx, id, &entries, undoLog); err != nil || !entries.mustEndMaintenance(id) {
		return system.Readiness{}, err
	}
	view, err := c.readViewExcluding(ctx, noBroker)
	if err != nil {
		return system.Readiness{}, err
	}
	broker, _ := view.member(id)
	if pod := system.PodAt(view.brokerPods, broker.Address); pod != nil && pod.DeletionTimestamp != nil && broker.isAlive() {
		return system.Pendingf("%s to stop, as its preStop hook may still enter maintenance mode", pod.Name), nil
	}
	// End the maintenance even if the member list does not show it, because the list can be stale.
	if len(view.members) > 1 || broker.Maintenance.Draining {
		if err := c.leaveMaintenance(ctx, view, id); err != nil {
			return system.Readiness{}, err
		}
		if view, err = c.readViewExcluding(ctx, noBroker); err != nil {
			return system.Readiness{}, err
		}
	}
	if broker, _ := view.member(id); broker.Maintenance.Draining {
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

// ClearStaleMaintenance takes a ghost broker out of maintenance mode. A ghost can be left in that mode because some
// charts' postStart hook ends maintenance only for the pod's new broker id.
func (c *cluster) ClearStaleMaintenance(ctx context.Context) (string, error) {
	view, err := c.readViewExcluding(ctx, noBroker)
	if err != nil {
		return "", err
	}
	inMaintenance, anyInMaintenance := view.memberInMaintenance()
	if !anyInMaintenance || !inMaintenance.isDead() {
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

// successorOf returns the live broker that now runs in the pod at a dead broker's address. The pod itself must confirm
// which broker it runs, so successorOf finds no successor if the pod does not answer.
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

// These routes of the Admin API exist from Redpanda 25.1 on, and describe the broker that answers. They are unrelated
// to Kubernetes probes.
const (
	// The limit is raised because, with the default of 128 partitions, one large topic could hide the others.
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

// CatchUp reports whether a restarted broker has rejoined and has all its replicas in sync. It changes nothing.
func (c *cluster) CatchUp(ctx context.Context, id int32) (system.Readiness, error) {
	view, broker, err := c.findMember(ctx, id)
	if err != nil {
		return system.Readiness{}, err
	}
	pod, err := c.confirmedPod(ctx, view, broker)
	switch {
	case !broker.isAlive() && err != nil:
		return system.Pendingf("broker %d to return (%v)", id, err), nil
	case !broker.isAlive():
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

// catchUpByHealth is CatchUp for Redpanda releases without postRestartProbe. It reads the health overview from the
// restarted broker itself, because another broker's cached overview may date from before the restart.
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
	// The cluster is unhealthy, but its lists of leaderless and under-replicated partitions are empty. Trust those
	// lists only if every reason for being unhealthy is known to leave them complete.
	listsAreComplete := len(overview.Reasons) > 0 && lists.All(overview.Reasons, func(reason string) bool {
		return reason == "nodes_down" || reason == "high_disk_usage_nodes"
	})
	if !listsAreComplete || slices.Contains(overview.NodesDown, id) {
		return system.Pendingf("broker %d to rejoin: %s", id, overview.problems()[0]), nil
	}
	return system.Readiness{}, nil
}
