package plan

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

func TestWhoCameBack(t *testing.T) {
	newDisk := func(w *world) { w.Volumes[0].UID = "blank" }
	onDisk := func(id string) func(*world) { return func(w *world) { w.answer(func(i *Identity) { i.DiskID = id }) } }
	for name, c := range map[string]struct {
		keptDisk             bool
		arrange              func(*world)
		id                   int32
		pending, wrong, lost string
	}{
		"Kafka under its old id":            {arrange: newDisk, id: 10},
		"Redpanda under a new id":           {arrange: func(w *world) { w.asRedpanda(); newDisk(w); w.renumber(13) }, id: 13},
		"a restart on the kept disk":        {keptDisk: true, arrange: (*world).asRedpanda, id: 10},
		"the pod does not exist yet":        {arrange: func(w *world) { w.Pods = w.Pods[1:] }, pending: "to be created"},
		"the old pod is still stopping":     {keptDisk: true, arrange: func(w *world) { w.pod("broker-0").DeletionTimestamp = new(metav1.Now()) }, pending: "to be created"},
		"it does not say who it is":         {arrange: func(w *world) { w.found.Answers["broker-0"] = Answer{Err: errors.New("refused")} }, pending: "refused"},
		"the cluster does not answer":       {arrange: func(w *world) { w.found.Err = errors.New("timed out") }, pending: "timed out"},
		"the member list is empty":          {arrange: func(w *world) { w.found.State.Brokers = nil }, pending: "to join"},
		"it is listed but still fenced":     {arrange: func(w *world) { w.found.State.Brokers[0].Alive = false }, pending: "to join"},
		"its id is live at another address": {arrange: func(w *world) { w.found.State.Brokers[0].Pod = "" }, pending: "does not list at its address"},
		"it cannot be scheduled": {pending: "0/4 nodes", arrange: func(w *world) {
			delete(w.found.Answers, "broker-0")
			w.pod("broker-0").Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "0/4 nodes"}}
		}},
		"it is bound to a peer's volume":            {arrange: func(w *world) { w.claim().Spec.VolumeName = "pv-datadir-broker-1" }, wrong: "belonged to broker-1"},
		"it has a peer's id":                        {arrange: func(w *world) { w.renumber(12) }, wrong: "was broker-2"},
		"it founded a new cluster":                  {arrange: func(w *world) { w.answer(func(i *Identity) { i.ClusterID = "other" }) }, wrong: "cluster other"},
		"Redpanda on its wiped volume":              {arrange: func(w *world) { w.asRedpanda(); w.renumber(13) }, id: 13},
		"Redpanda under its removed id":             {arrange: func(w *world) { w.asRedpanda(); newDisk(w) }, wrong: "before it was decommissioned"},
		"the kept disk was wiped":                   {keptDisk: true, arrange: func(w *world) { w.renumber(13) }, lost: "as broker 13, not 10"},
		"the kept disk is blank under the same id":  {keptDisk: true, arrange: onDisk("blank"), lost: "now blank, not first"},
		"the blank disk shows before it has joined": {keptDisk: true, arrange: func(w *world) { onDisk("blank")(w); w.found.State.Brokers = nil }, lost: "now blank"},
		"it does not say which disk it has":         {keptDisk: true, arrange: onDisk(""), pending: "which disk"},
		"a replacement has another disk":            {arrange: onDisk("blank"), id: 10},
	} {
		t.Run(name, func(t *testing.T) {
			w := threeBrokers()
			onDisk("first")(w)
			before := w.nextWave("old-0")
			peers := slices.DeleteFunc(before.Peers["streaming/broker"], func(peer Peer) bool { return peer.Pod == "broker-0" })
			c.arrange(w)
			arrival := w.ReturnOf(w.found, before.Nodes[0].Members[0], !c.keptDisk, peers)
			switch {
			case c.wrong != "":
				situation{reason: upgrade.ReasonIdentity, says: c.wrong}.check(t, arrival.Wrong)
			case c.lost != "":
				situation{reason: upgrade.ReasonDiskLost, says: c.lost}.check(t, arrival.Wrong)
			case c.pending != "":
				require.Contains(t, arrival.Pending, c.pending)
				require.Empty(t, arrival.Wrong)
			default:
				require.Equal(t, Arrival{ID: c.id}, arrival)
			}
		})
	}
}
