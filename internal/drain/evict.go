package drain

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// Evictor is the part of the Kubernetes API with which this package stops pods. DryRunEvict is a dry run of Evict.
type Evictor interface {
	Evict(ctx context.Context, pod *corev1.Pod) (*kube.Refusal, error)
	DryRunEvict(ctx context.Context, pod *corev1.Pod) (*kube.Refusal, error)
	DeletePod(ctx context.Context, pod *corev1.Pod) error
	EvictionMayBeIntercepted(pod *corev1.Pod) bool
}

// Refusals are the evictions that were refused in one call of Evict or MemberPods.Stop.
type Refusals struct {
	Blockers []upgrade.Blocker
	// Permanent is true if at least one of the refusals will not end by itself.
	Permanent bool
}

// Evict asks once for the eviction of each pod that is not already terminating. It does not wait for any pod to stop.
func Evict(ctx context.Context, api Evictor, pods []*corev1.Pod) (Refusals, error) {
	return requestEvictions(ctx, pods, api.Evict)
}

func requestEvictions(ctx context.Context, pods []*corev1.Pod, ask func(context.Context, *corev1.Pod) (*kube.Refusal, error)) (Refusals, error) {
	var refusals Refusals
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		refusal, err := ask(ctx, pod)
		if err != nil {
			return Refusals{}, err
		}
		if refusal != nil {
			refusals.Permanent = refusals.Permanent || !refusal.Temporary
			refusals.Blockers = append(refusals.Blockers, upgrade.Blocker{
				Reason: upgrade.ReasonEviction, Subject: inventory.NameOf(pod), Message: "this pod's eviction is refused: " + refusal.Message,
				Fix: "Make the workload's other pods Ready, or fix its PodDisruptionBudget. Decant never forces an eviction.",
			})
		}
	}
	return refusals, nil
}

// MemberPods are the pods of a node's brokers and voters. These members have passed Decant's safety checks, and must
// stop together.
type MemberPods struct {
	// The pods in Evict are evicted first. The pods in Delete are then deleted without an eviction, because their
	// PodDisruptionBudget could never allow their eviction in addition to the others.
	Evict, Delete []*corev1.Pod
	// Fenced names, as namespace/name, the pods of the brokers that are already out of service: fenced in Kafka's
	// sense, or removed from their cluster.
	Fenced []string
	// SomeHaveStopped is true if one of the node's members has been stopped already.
	SomeHaveStopped bool
}

// Stop evicts or deletes the pods, and does not wait for them to terminate. It first makes dry runs of the evictions,
// so that it does not stop one member and then find another member's eviction refused. If the dry runs pass, it calls
// beforeFirstStop and then stops the pods.
func (m MemberPods) Stop(ctx context.Context, api Evictor, beforeFirstStop func() error) (Refusals, error) {
	refusals, err := requestEvictions(ctx, m.podsForDryRun(api), func(ctx context.Context, pod *corev1.Pod) (*kube.Refusal, error) {
		refusal, err := api.DryRunEvict(ctx, pod)
		switch {
		case refusal == nil || m.isRefusalOfFencedPod(refusal, pod):
			return nil, err
		case refusal.Interceptor != "":
			// An operator's webhook refuses this eviction only so that the operator can check the quorum first. Decant
			// has just checked the quorum, so it deletes the pod instead.
			m.moveToFrontOfDelete(pod)
			return nil, err
		}
		return refusal, err
	})
	if err != nil || len(refusals.Blockers) > 0 {
		return refusals, err
	}
	if err := beforeFirstStop(); err != nil {
		return Refusals{}, err
	}
	refusals, err = requestEvictions(ctx, m.Evict, func(ctx context.Context, pod *corev1.Pod) (*kube.Refusal, error) {
		refusal, err := api.Evict(ctx, pod)
		if m.isRefusalOfFencedPod(refusal, pod) {
			return nil, api.DeletePod(ctx, pod)
		}
		return refusal, err
	})
	if err != nil || len(refusals.Blockers) > 0 {
		return refusals, err
	}
	for _, pod := range m.Delete {
		if err := api.DeletePod(ctx, pod); err != nil {
			return Refusals{}, err
		}
	}
	return Refusals{}, nil
}

// podsForDryRun returns the pods whose eviction is first tried as a dry run. These always include each pod whose
// eviction an operator's webhook may intercept, because the operator would react to a real eviction by restarting the
// pod at a time of its own choosing.
func (m MemberPods) podsForDryRun(api Evictor) []*corev1.Pod {
	if m.SomeHaveStopped {
		return lists.Filter(m.Evict, api.EvictionMayBeIntercepted)
	}
	return slices.Concat(m.Evict, lists.Filter(m.Delete, api.EvictionMayBeIntercepted))
}

// moveToFrontOfDelete moves a pod from Evict to the front of Delete, so that the pod stops before the others in Delete.
// If those stopped first, they would use up the PodDisruptionBudget, and a later retry of this pod's stop would be
// refused.
func (m *MemberPods) moveToFrontOfDelete(pod *corev1.Pod) {
	if i := slices.Index(m.Evict, pod); i >= 0 {
		m.Evict, m.Delete = slices.Delete(m.Evict, i, i+1), slices.Insert(m.Delete, 0, pod)
	}
}

// isRefusalOfFencedPod reports whether a PodDisruptionBudget refuses the eviction of a pod in Fenced. Stop overrides
// such a refusal, which protects nothing because the pod serves no client. Such a pod may also never be Ready again, so
// two of them would block each other's eviction permanently.
func (m MemberPods) isRefusalOfFencedPod(refusal *kube.Refusal, pod *corev1.Pod) bool {
	return refusal != nil && refusal.ByPDB && slices.Contains(m.Fenced, inventory.NameOf(pod))
}
