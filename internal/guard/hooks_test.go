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

// hook holds the machine of old-0.
type hook struct{ renewals, releases int }

func (*hook) ActiveHooks(context.Context) ([]provider.LifecycleHook, error) {
	return []provider.LifecycleHook{{ProviderID: "cloud://old-0", RenewEvery: time.Minute}}, nil
}

func (h *hook) Renew(context.Context, provider.LifecycleHook) error {
	h.renewals++
	return nil
}

func (h *hook) Release(context.Context, provider.LifecycleHook) error {
	h.releases++
	return nil
}

func TestHooks(t *testing.T) {
	last := func(phase upgrade.Phase, ago time.Duration) func(*world) {
		return func(w *world) {
			w.node.CreationTimestamp = metav1.NewTime(time.Now().Add(-24 * time.Hour))
			w.statuses["hold-old-0"] = upgrade.Status{Phase: phase, StartedAt: time.Now().Add(-ago), FinishedAt: time.Now().Add(-ago)}
		}
	}
	for name, c := range map[string]struct {
		bend                  func(*world)
		starts, renews, fails bool
	}{
		"a new hold":                        {bend: func(*world) {}, starts: true, renews: true},
		"one that an upgrade keeps":         {bend: last(upgrade.PhaseBlocked, time.Hour), renews: true},
		"one that has been released":        {bend: last(upgrade.PhaseSucceeded, time.Hour), renews: true},
		"an earlier machine of that name":   {bend: last(upgrade.PhaseSucceeded, 48*time.Hour), starts: true, renews: true},
		"just after an abort":               {bend: last(upgrade.PhaseAborted, time.Second), renews: true},
		"a while after an abort":            {bend: last(upgrade.PhaseAborted, coolDown), starts: true, renews: true},
		"Temporal is down":                  {bend: func(w *world) { w.outage = errors.New("no Temporal") }, renews: true, fails: true},
		"a machine that is no node here":    {bend: func(w *world) { w.node.Spec.ProviderID = "cloud://another" }},
		"a removal or a reboot of Decant's": {bend: func(w *world) { w.hold(byHand, kube.StageRemovalRequested) }, renews: true},
		"a node that an upgrade still has":  {bend: func(w *world) { w.hold(byHand, kube.StageWaiting) }, starts: true, renews: true},
	} {
		t.Run(name, func(t *testing.T) {
			w, h := newWorld(t), &hook{}
			c.bend(w)
			err := (&hookWatcher{Guard: w.guard(), name: "cloud", holder: h}).look(t.Context())
			assert.Equal(t, c.fails, err != nil, err)
			assert.Equal(t, c.starts, len(w.started) == 1)
			assert.Equal(t, c.renews, h.renewals == 1)
			assert.Zero(t, h.releases, "only an upgrade's proof releases")
		})
	}
}

func TestAHookOverrulesADrainThatKeepsDisks(t *testing.T) {
	for disk, aborted := range map[upgrade.Disk][]string{upgrade.DiskKeep: {"drain-old-0"}, upgrade.DiskMove: nil} {
		w, h := newWorld(t), &hook{}
		w.statuses["hold-old-0"] = upgrade.Status{Phase: upgrade.PhaseBlocked, StartedAt: time.Now()}
		w.statuses["drain-old-0"] = upgrade.Status{ID: "drain-old-0", Phase: upgrade.PhaseRunning, Request: upgrade.Request{Disk: disk}}
		assert.NoError(t, (&hookWatcher{Guard: w.guard(), holder: h}).look(t.Context()))
		assert.Equal(t, aborted, w.aborted)
	}
}
