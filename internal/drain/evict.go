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

// Evictor is what this package asks of Kubernetes to make pods stop.
type Evictor interface {
	Evict(ctx context.Context, pod *corev1.Pod) (*kube.Refusal, error)
	TryEvict(ctx context.Context, pod *corev1.Pod) (*kube.Refusal, error)
	DeletePod(ctx context.Context, pod *corev1.Pod) error
	EvictionMayBeIntercepted(pod *corev1.Pod) bool
}

// Refusals are the evictions that were refused in one pass.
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

// MemberPods are the pods of a node's brokers and voters, which have passed the safety checks and must stop together.
type MemberPods struct {
	// The pods in Evict are evicted first. The pods in Delete are then deleted, because their PodDisruptionBudget could
	// never allow their eviction as well.
	Evict, Delete []*corev1.Pod
	// Fenced names, as namespace/name, the pods whose brokers their cluster has already fenced or removed.
	Fenced []string
	// SomeHaveStopped is true if one of the node's members has been stopped already.
	SomeHaveStopped bool
}

// Stop stops the pods, and does not wait for them to end. It first makes dry runs of the evictions, so that no member
// stops while another would be refused. If the dry runs pass, it calls beforeFirstStop and then stops the pods.
func (m MemberPods) Stop(ctx context.Context, api Evictor, beforeFirstStop func() error) (Refusals, error) {
	refusals, err := requestEvictions(ctx, m.podsForDryRun(api), func(ctx context.Context, pod *corev1.Pod) (*kube.Refusal, error) {
		refusal, err := api.TryEvict(ctx, pod)
		switch {
		case refusal == nil || m.isRefusalOfFencedPod(refusal, pod):
			return nil, err
		case refusal.Interceptor != "":
			// The operator refuses only so that the quorum is checked first, and Decant has just checked it.
			m.deleteFirst(pod)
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

// podsForDryRun picks the pods whose eviction is first tried as a dry run. That includes every pod whose eviction an
// operator may intercept, because the operator would answer a real eviction by restarting the pod whenever it likes.
func (m MemberPods) podsForDryRun(api Evictor) []*corev1.Pod {
	if m.SomeHaveStopped {
		return lists.Filter(m.Evict, api.EvictionMayBeIntercepted)
	}
	return slices.Concat(m.Evict, lists.Filter(m.Delete, api.EvictionMayBeIntercepted))
}

// deleteFirst moves a pod from Evict to the front of Delete. The pod must stop before the others in Delete: if its stop
// had to be retried after theirs, they would have used up the PodDisruptionBudget that the retry needs.
func (m *MemberPods) deleteFirst(pod *corev1.Pod) {
	if i := slices.Index(m.Evict, pod); i >= 0 {
		m.Evict, m.Delete = slices.Delete(m.Evict, i, i+1), slices.Insert(m.Delete, 0, pod)
	}
}

// isRefusalOfFencedPod reports whether a PodDisruptionBudget refuses the eviction of a fenced broker. Such a refusal
// protects nothing: the pod serves no client. The pod may also stay NotReady permanently, so two such pods would block
// each other's eviction.
func (m MemberPods) isRefusalOfFencedPod(refusal *kube.Refusal, pod *corev1.Pod) bool {
	return refusal != nil && refusal.ByPDB && slices.Contains(m.Fenced, inventory.NameOf(pod))
}
