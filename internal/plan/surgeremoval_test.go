package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/workload"
)

// The surge brokers are broker-4 and broker-3.
func TestWhichSurgeBrokersCanBeRemoved(t *testing.T) {
	both := []string{"broker-4", "broker-3"}
	neverJoined := func(w *plantest.World) {
		delete(w.Cluster.Identities, "broker-4")
		w.PodNamed("broker-4").Status.Conditions, w.Cluster.State.Brokers = nil, w.Cluster.State.Brokers[:4]
	}
	neverCreated := func(w *plantest.World) {
		neverJoined(w)
		w.Pods, w.Cluster.Pods = w.Pods[:4], w.Cluster.Pods[:4]
	}
	votes := func(w *plantest.World) {
		w.Cluster.State.Voters = []model.Voter{{ID: 14, Pod: "broker-4", CaughtUp: true}}
	}
	wide := func(w *plantest.World) { w.Cluster.State.Partitions[0].Replicas = []int32{10, 11, 12, 14} }
	for name, c := range map[string]struct {
		arrange                 func(*plantest.World)
		waitForJoin, recovering bool
		removed                 []string
		keep, waitingFor        string
	}{
		"both are empty":                             {arrange: func(*plantest.World) {}, removed: both},
		"a new topic can move off":                   {arrange: func(w *plantest.World) { w.Cluster.State.Partitions[0].Replicas = []int32{10, 13, 14} }, removed: both},
		"a topic needs four brokers":                 {arrange: wide, removed: both[:1], keep: "replication factor"},
		"a disk is not reported":                     {arrange: func(w *plantest.World) { wide(w); w.Cluster.State.Brokers[3].Disk = nil }, waitingFor: "free disk"},
		"the last has become a voter":                {arrange: votes, keep: "KRaft voter"},
		"the last is a voter and not a broker":       {arrange: func(w *plantest.World) { neverJoined(w); votes(w) }, keep: "KRaft voter"},
		"the cluster is recovering":                  {arrange: func(w *plantest.World) { w.FenceBroker(0) }, recovering: true},
		"a pod is missing":                           {arrange: neverCreated, waitForJoin: true, waitingFor: "to be created"},
		"a pod is never created":                     {arrange: neverCreated, removed: both},
		"a broker never joined":                      {arrange: neverJoined, removed: both},
		"a starting broker is given time to join":    {arrange: neverJoined, waitForJoin: true, waitingFor: "to join"},
		"an unscheduled broker is given no time":     {arrange: func(w *plantest.World) { neverJoined(w); w.PodNamed("broker-4").Spec.NodeName = "" }, waitForJoin: true, removed: both},
		"a broker that has replicas does not answer": {arrange: func(w *plantest.World) { wide(w); w.FenceBroker(4); delete(w.Cluster.Identities, "broker-4") }, waitingFor: "to join"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.NewWorld("", "", "", "", "")
			c.arrange(w)
			removal := plan.DecideSurgeRemoval(w.Snapshot, w.Cluster, workload.Surplus{Workload: w.WorkloadsIn(plantest.Namespace)[0], Pods: both}, c.waitForJoin)
			var removed []string
			for _, member := range removal.Members {
				removed = append(removed, member.Pod)
			}
			require.Equal(t, c.removed, removed)
			requireContainsOrEmpty(t, c.keep, removal.KeepReason)
			requireContainsOrEmpty(t, c.waitingFor, removal.WaitingFor)
			require.Equal(t, c.recovering, len(removal.HealthBlockers) > 0)
		})
	}
}
