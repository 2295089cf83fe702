package sim

import (
	"slices"
	"time"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/wire"
)

// checkBalancer has the checker watch Redpanda's balancer from now on. Call the function that it returns when the
// upgrade has ended.
func (r *run) checkBalancer() (checkBalance func()) {
	if r.cluster.Kind != brokers.Redpanda {
		return func() {}
	}
	checker := &check.BalancerChecker{Checker: r.checker, PollInterval: r.PollInterval}
	initialLoads := r.brokerLoads()
	r.timeline.Every(time.Duration(r.TimeScale)*time.Second, func() {
		r.traceViolations(func() { checker.CheckSelfHealing(time.Now(), r.balancerState()) })
	})
	return func() {
		if !r.isLocked() && len(r.cluster.Down()) == 0 {
			r.traceViolations(func() { checker.CheckBalanced(initialLoads, r.brokerLoads()) })
		}
	}
}

func (r *run) isLocked() bool { return len(r.kube.ConfigMaps()) > 0 }

func (r *run) balancerState() check.BalancerState {
	if !r.cluster.Redpanda.IsBalancerHeldOff() {
		return check.BalancerState{RelievesDisk: r.cluster.Redpanda.IsRelievingDisk()}
	}
	isReachable := func(service wire.Service) bool { return time.Now().After(r.unreachableUntil[service]) }
	return check.BalancerState{
		HeldOff: true,
		DownWithReplicas: slices.DeleteFunc(r.cluster.Down(), func(id int32) bool {
			replicas, _ := r.cluster.Redpanda.Load(id)
			return replicas == 0
		}),
		DecantCanAct: r.isLocked() && r.server.HasWorker() && isReachable(wire.Kubernetes) && isReachable(wire.Brokers) && r.cluster.HasMajority(),
	}
}

func (r *run) brokerLoads() (loads []check.BrokerLoad) {
	for _, m := range r.cluster.Metadata().Members {
		if replicas, hasRoom := r.cluster.Redpanda.Load(m.ID); !m.Draining {
			loads = append(loads, check.BrokerLoad{ID: m.ID, Rack: m.Rack, Replicas: replicas, HasRoom: hasRoom})
		}
	}
	return loads
}
