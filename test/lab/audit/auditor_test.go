package audit

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

// scriptedCluster has one broker, number 0, which owns every disk.
type scriptedCluster struct {
	replicas []string
	down     bool
}

func (c *scriptedCluster) Owner(string) (int, bool) { return 0, true }

func (c *scriptedCluster) Observe(context.Context) (View, error) {
	if c.down {
		return View{}, errors.New("no broker answers")
	}
	return View{Replicas: map[int][]string{0: c.replicas}}, nil
}

func fullBroker(ctx context.Context) (*Auditor, *scriptedCluster) {
	cluster := &scriptedCluster{replicas: []string{"orders/0"}}
	a := New(nil, cluster, nil)
	a.Mounted(Disk{Pod: "broker-0", Folder: "/old-1/data", Claim: "datadir-broker-0", ClaimUID: "first"})
	a.observe(ctx)
	return a, cluster
}

func TestALossIsJudgedByAFreshView(t *testing.T) {
	a, cluster := fullBroker(t.Context())
	cluster.replicas = nil
	a.claimDeleted(t.Context(), "first")
	a.Erasing(t.Context(), "/old-1")
	assert.Empty(t, a.judge.violations)
}

func TestSilenceDoesNotExcuseALoss(t *testing.T) {
	a, cluster := fullBroker(t.Context())
	cluster.down = true
	a.Erasing(t.Context(), "/old-1")
	assert.True(t, a.judge.report().Broke(DiskErased))
}

func TestOnlyABrokersLatestDiskCounts(t *testing.T) {
	a, _ := fullBroker(t.Context())
	a.Mounted(Disk{Pod: "broker-0", Folder: "/old-10/data", Claim: "datadir-broker-0", ClaimUID: "second"})
	a.claimDeleted(t.Context(), "first")
	a.Erasing(t.Context(), "/old-1")
	assert.Empty(t, a.judge.violations)

	a.claimDeleted(t.Context(), "second")
	assert.True(t, a.judge.report().Broke(ClaimDeleted))
}
