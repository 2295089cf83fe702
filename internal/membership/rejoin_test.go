package membership_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func TestRejoinStatusOf(t *testing.T) {
	newDisk := func(w *plantest.World) { w.Volumes[0].UID = "empty" }
	onDisk := func(id string) func(*plantest.World) {
		return func(w *plantest.World) { w.ChangeFirstIdentity(func(i *observed.Identity) { i.DiskID = id }) }
	}
	for name, c := range map[string]struct {
		keptDisk             bool
		arrange              func(*plantest.World)
		id                   int32
		pending, wrong, lost string
	}{
		"Kafka under its old id":        {arrange: newDisk, id: 10},
		"Redpanda under a new id":       {arrange: func(w *plantest.World) { w.UseRedpandaRules(); newDisk(w); w.SetFirstBrokerID(13) }, id: 13},
		"a restart on the kept disk":    {keptDisk: true, arrange: (*plantest.World).UseRedpandaRules, id: 10},
		"the pod does not exist yet":    {arrange: func(w *plantest.World) { w.Pods = w.Pods[1:] }, pending: "to be created"},
		"the old pod is still stopping": {keptDisk: true, arrange: func(w *plantest.World) { w.PodNamed("broker-0").DeletionTimestamp = new(metav1.Now()) }, pending: "to be created"},
		"it does not report its id": {arrange: func(w *plantest.World) {
			w.Cluster.Identities["broker-0"] = observed.IdentityResult{Err: errors.New("refused")}
		}, pending: "refused"},
		"the cluster does not answer":       {arrange: func(w *plantest.World) { w.Cluster.Err = errors.New("timed out") }, pending: "timed out"},
		"the member list is empty":          {arrange: func(w *plantest.World) { w.Cluster.State.Brokers = nil }, pending: "to join"},
		"it is listed but still fenced":     {arrange: func(w *plantest.World) { w.Cluster.State.Brokers[0].Alive = false }, pending: "to join"},
		"its id is live at another address": {arrange: func(w *plantest.World) { w.Cluster.State.Brokers[0].Pod = "" }, pending: "does not list at the pod's address"},
		"it cannot be scheduled": {pending: "0/4 nodes", arrange: func(w *plantest.World) {
			delete(w.Cluster.Identities, "broker-0")
			w.PodNamed("broker-0").Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "0/4 nodes"}}
		}},
		"it is bound to a peer's volume":            {arrange: func(w *plantest.World) { w.FirstPVC().Spec.VolumeName = "pv-datadir-broker-1" }, wrong: "belonged to broker-1"},
		"it has a peer's id":                        {arrange: func(w *plantest.World) { w.SetFirstBrokerID(12) }, wrong: "was broker-2"},
		"it founded a new cluster":                  {arrange: func(w *plantest.World) { w.ChangeFirstIdentity(func(i *observed.Identity) { i.ClusterID = "other" }) }, wrong: "cluster other"},
		"Redpanda on its wiped volume":              {arrange: func(w *plantest.World) { w.UseRedpandaRules(); w.SetFirstBrokerID(13) }, id: 13},
		"Redpanda under its removed id":             {arrange: func(w *plantest.World) { w.UseRedpandaRules(); newDisk(w) }, wrong: "before it was decommissioned"},
		"the kept disk was wiped":                   {keptDisk: true, arrange: func(w *plantest.World) { w.SetFirstBrokerID(13) }, lost: "as broker 13, not 10"},
		"the kept disk is empty under the same id":  {keptDisk: true, arrange: onDisk("empty"), lost: "now empty, not first"},
		"the empty disk shows before it has joined": {keptDisk: true, arrange: func(w *plantest.World) { onDisk("empty")(w); w.Cluster.State.Brokers = nil }, lost: "now empty"},
		"it does not say which disk it has":         {keptDisk: true, arrange: onDisk(""), pending: "which disk"},
		"a replacement has another disk":            {arrange: onDisk("empty"), id: 10},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			onDisk("first")(w)
			before := w.NextWave("old-0")
			peers := slices.DeleteFunc(before.Peers["streaming/broker"], func(peer model.Peer) bool { return peer.Pod == "broker-0" })
			c.arrange(w)
			status := membership.RejoinStatusOf(w.Snapshot, w.Cluster, before.Nodes[0].Members[0], !c.keptDisk, peers)
			switch {
			case c.wrong != "":
				plantest.Case{WantReason: upgrade.ReasonIdentity, WantText: c.wrong}.Check(t, status.Blockers)
			case c.lost != "":
				plantest.Case{WantReason: upgrade.ReasonDiskLost, WantText: c.lost}.Check(t, status.Blockers)
			case c.pending != "":
				require.Contains(t, status.Pending, c.pending)
				require.Empty(t, status.Blockers)
			default:
				require.Equal(t, membership.JoinStatus{ID: c.id}, status)
			}
		})
	}
}
