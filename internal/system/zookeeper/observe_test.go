package zookeeper

import (
	"context"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
)

// A summary lists the voters: L marks the leader, + a follower that is caught up, and - one that is not.
func TestObserveReportsWhichVotersAreCaughtUp(t *testing.T) {
	const zxid, elected = 0x1_0000_0010, 0x2_0000_0000
	type members = map[int]fakeMember
	follows := func(zxid uint64) fakeMember { return answering(srvr(modeFollower, zxid)) }
	counts := func(answer string) fakeMember { return fakeMember{[]string{srvr(modeLeader, zxid)}, answer} }
	leader, synced, newLeader := answering(srvr(modeLeader, zxid)), follows(zxid), answering(srvr(modeLeader, elected))
	for name, c := range map[string]struct {
		members            members
		verdict, unhealthy string
	}{
		"whole, with mntr refused":   {members{0: synced, 1: leader, 2: follows(zxid + 1)}, "0+ 1L 2+", ""},
		"whole, and counted":         {members{0: counts(mntr(2, 3)), 1: synced, 2: synced}, "0L 1+ 2+", ""},
		"an observer":                {members{0: leader, 1: synced, 2: synced, 3: answering(srvr(modeObserver, zxid))}, "0L 1+ 2+", ""},
		"a moment behind":            {members{0: leader, 1: synced, 2: answering(srvr(modeFollower, zxid-1), srvr(modeFollower, zxid))}, "0L 1+ 2+", ""},
		"behind":                     {members{0: leader, 1: synced, 2: follows(zxid - 1)}, "0L 1+ 2-", ""},
		"silent":                     {members{0: leader, 1: synced, 2: {}}, "0L 1+ 2-", ""},
		"not serving":                {members{0: leader, 1: synced, 2: answering(notServing)}, "0L 1+ 2-", ""},
		"read-only":                  {members{0: leader, 1: synced, 2: answering(srvr("read-only", zxid))}, "0L 1+ 2-", ""},
		"cut short":                  {members{0: leader, 1: synced, 2: answering("Mode: follower\nZxid: 0x100000010")}, "0L 1+ 2-", ""},
		"the leader counts fewer":    {members{0: counts(mntr(1, 3)), 1: synced, 2: synced}, "0L 1- 2-", ""},
		"the leader resigns":         {members{0: counts(notServing), 1: synced, 2: synced}, "0- 1- 2-", ""},
		"no leader":                  {members{0: {}, 1: synced, 2: synced}, "0- 1- 2-", ""},
		"two leaders":                {members{0: leader, 1: newLeader, 2: synced}, "0- 1- 2-", "zk-0, zk-1"},
		"nobody serves":              {members{0: answering(notServing), 1: {}, 2: {}}, "0- 1- 2-", "not currently serving"},
		"no write since the vote":    {members{0: newLeader, 1: synced, 2: synced}, "0L 1+ 2+", ""},
		"one rejoined by snapshot":   {members{0: newLeader, 1: synced, 2: follows(elected)}, "0L 1+ 2+", ""},
		"one missed the vote":        {members{0: newLeader, 1: synced, 2: follows(zxid - 1)}, "0L 1+ 2-", ""},
		"missing, by the count":      {members{0: counts(mntr(2, 5)), 1: synced, 2: synced}, "0L 1+ 2+", "has 5 voters"},
		"missing, by a gap":          {members{0: leader, 2: synced, 4: synced}, "0L 2+ 4+", "zk-1, zk-3"},
		"missing, by the followers":  {members{0: counts("zk_synced_followers\t3\n"), 1: synced, 2: synced}, "0L 1+ 2+", "at least 4"},
		"missing, by an even number": {members{0: leader, 1: synced}, "0L 1+", "allow mntr"},
		"two, counted in decimals":   {members{1: counts("zk_quorum_size\t2.0\n"), 2: synced}, "1L 2+", ""},
		"standalone":                 {members{0: answering(srvr(modeStandalone, 0))}, "0L", ""},
		"each standalone":            {members{0: answering(srvr(modeStandalone, 0)), 1: answering(srvr(modeStandalone, 0))}, "0- 1-", "standalone"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			state, err := start(t, c.members, nil).observe(t, "", system.Settings{})
			require.NoError(t, err)
			var summary []string
			for _, voter := range state.Voters {
				symbol := map[[2]bool]string{{true, true}: "L", {false, true}: "+", {false, false}: "-"}[[2]bool{voter.Leader, voter.CaughtUp}]
				summary = append(summary, fmt.Sprint(voter.ID, symbol))
			}
			assert.Equal(t, c.verdict, strings.Join(summary, " "))
			assert.Contains(t, strings.Join(state.Unhealthy, "; "), c.unhealthy)
			assert.Equal(t, c.unhealthy == "", len(state.Unhealthy) == 0, state.Unhealthy)
		})
	}
}

func TestObserveChecksTheRecordedClusterID(t *testing.T) {
	n := start(t, map[int]fakeMember{0: answering(srvr(modeStandalone, 1))}, nil)
	state, err := n.observe(t, "zookeeper:streaming/zk", system.Settings{})
	require.NoError(t, err)
	assert.Equal(t, observed.Cluster{ID: "zookeeper:streaming/zk", Voters: []model.Voter{{Host: "zk-0", Pod: "zk-0", Leader: true, CaughtUp: true}}}, state)
	_, err = n.observe(t, "another", system.Settings{})
	assert.Error(t, err)
}

func TestTLSChecksTheServer(t *testing.T) {
	// The server is started only to get its certificate, which is for example.com.
	issuer := httptest.NewTLSServer(nil)
	issuer.Close()
	n := start(t, map[int]fakeMember{0: answering(srvr(modeStandalone, 1))}, issuer.TLS)
	n.authority = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})
	for serverName, trusted := range map[string]bool{"example.com": true, "": false} {
		state, err := n.observe(t, "", system.Settings{TLS: &system.TLSSettings{CASecret: "ca", ServerName: serverName}})
		if !trusted {
			assert.ErrorContains(t, err, "no member answers (zk-0: tls: failed to verify certificate")
		} else if assert.NoError(t, err) {
			assert.True(t, state.Voters[0].CaughtUp, state.Unhealthy)
		}
	}
}

func TestRecognize(t *testing.T) {
	for name, c := range map[string]struct{ app, instance, owner, cluster string }{
		"beside Kafka":      {"zookeeper", "events", "StatefulSet", "events-zookeeper"},
		"already so named":  {"zookeeper", "events-zookeeper", "StatefulSet", "events-zookeeper"},
		"no instance label": {"zookeeper", "", "StatefulSet", "zookeeper"},
		"a chart's hook":    {"zookeeper", "events", "Job", ""},
		"a broker":          {"kafka", "events", "StatefulSet", ""},
	} {
		cluster, ok := System{}.Recognize(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Labels:          map[string]string{"app.kubernetes.io/name": c.app, "app.kubernetes.io/instance": c.instance},
			OwnerReferences: []metav1.OwnerReference{{Kind: c.owner, Controller: new(true)}},
		}})
		if assert.Equal(t, c.cluster != "", ok, name) && ok {
			assert.Equal(t, c.cluster, cluster, name)
		}
	}
}

func (n *namespace) StatefulSet(context.Context, string, string) (*appsv1.StatefulSet, error) {
	return &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Replicas: new(int32(5))}}, nil
}

func TestMissingPodsAreNoticedWithoutMntr(t *testing.T) {
	n := start(t, map[int]fakeMember{0: answering(srvr(modeLeader, 7)), 1: answering(srvr(modeFollower, 7)), 2: answering(srvr(modeFollower, 7))}, nil)
	for i := range n.pods {
		n.pods[i].OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Name: "zookeeper", Controller: new(true)}}
	}
	state, err := n.observe(t, "", system.Settings{})
	require.NoError(t, err)
	require.Equal(t, []string{"the ensemble should have 5 pods, and has 3"}, state.Unhealthy)
}
