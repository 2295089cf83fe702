package guard

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

// fakeHooks has one active lifecycle hook, for the machine of old-0.
type fakeHooks struct{ renewals, releases int }

func (*fakeHooks) ActiveHooks(context.Context) ([]provider.LifecycleHook, error) {
	return []provider.LifecycleHook{{ProviderID: "cloud://old-0", RenewEvery: time.Minute}}, nil
}

func (h *fakeHooks) Renew(context.Context, provider.LifecycleHook) error {
	h.renewals++
	return nil
}

func (h *fakeHooks) Release(context.Context, provider.LifecycleHook) error {
	h.releases++
	return nil
}

func TestWhenALifecycleHookIsRenewedAndStartsAnUpgrade(t *testing.T) {
	withLatestUpgrade := func(phase upgrade.Phase, ago time.Duration) func(*fixture) {
		return func(f *fixture) {
			f.node.CreationTimestamp = metav1.NewTime(time.Now().Add(-24 * time.Hour))
			f.statuses["hold-old-0"] = upgrade.Status{Phase: phase, StartedAt: time.Now().Add(-ago), FinishedAt: time.Now().Add(-ago)}
		}
	}
	for name, c := range map[string]struct {
		arrange               func(*fixture)
		starts, renews, fails bool
	}{
		"a new hook":                                  {arrange: func(*fixture) {}, starts: true, renews: true},
		"a hook whose upgrade is running":             {arrange: withLatestUpgrade(upgrade.PhaseBlocked, time.Hour), renews: true},
		"a hook whose upgrade has succeeded":          {arrange: withLatestUpgrade(upgrade.PhaseSucceeded, time.Hour), renews: true},
		"an earlier machine of that name":             {arrange: withLatestUpgrade(upgrade.PhaseSucceeded, 48*time.Hour), starts: true, renews: true},
		"just after an abort":                         {arrange: withLatestUpgrade(upgrade.PhaseAborted, time.Second), renews: true},
		"a while after an abort":                      {arrange: withLatestUpgrade(upgrade.PhaseAborted, upgradeRetryDelay), starts: true, renews: true},
		"Temporal is down":                            {arrange: func(f *fixture) { f.temporalErr = errors.New("no Temporal") }, renews: true, fails: true},
		"a machine that has no Node":                  {arrange: func(f *fixture) { f.node.Spec.ProviderID = "cloud://another" }},
		"a removal or a reboot that Decant requested": {arrange: func(f *fixture) { f.lock(manualUpgrade, kube.StageRemovalRequested) }, renews: true},
		"a node that is waiting in another upgrade":   {arrange: func(f *fixture) { f.lock(manualUpgrade, kube.StageWaiting) }, starts: true, renews: true},
	} {
		t.Run(name, func(t *testing.T) {
			f, h := newFixture(t), &fakeHooks{}
			c.arrange(f)
			err := (&hookWatcher{Guard: f.newGuard(), providerName: "cloud", hooks: h}).handleHooks(t.Context())
			assert.Equal(t, c.fails, err != nil, err)
			assert.Equal(t, c.starts, len(f.started) == 1)
			assert.Equal(t, c.renews, h.renewals == 1)
			assert.Zero(t, h.releases, "only an upgrade may release a hook")
		})
	}
}

func TestALifecycleHookAbortsADrainUpgradeThatKeepsDisks(t *testing.T) {
	for disk, aborted := range map[upgrade.Disk][]string{upgrade.DiskKeep: {"drain-old-0"}, upgrade.DiskMove: nil} {
		f, h := newFixture(t), &fakeHooks{}
		f.statuses["hold-old-0"] = upgrade.Status{Phase: upgrade.PhaseBlocked, StartedAt: time.Now()}
		f.statuses["drain-old-0"] = upgrade.Status{ID: "drain-old-0", Phase: upgrade.PhaseRunning, Request: upgrade.Request{Disk: disk}}
		assert.NoError(t, (&hookWatcher{Guard: f.newGuard(), hooks: h}).handleHooks(t.Context()))
		assert.Equal(t, aborted, f.aborted)
	}
}
