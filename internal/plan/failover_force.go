package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// AwaitsKubelet reports whether a pod is Terminating, and lacks its kubelet's word that it has stopped.
// One that has no grace left is held only by its finalizers, which force does not remove.
func AwaitsKubelet(pod *corev1.Pod) bool {
	grace := pod.DeletionGracePeriodSeconds
	return pod.DeletionTimestamp != nil && pod.Spec.NodeName != "" && grace != nil && *grace > 0
}

// Statement is one provider's word on a machine that is, or may be, its own.
type Statement struct {
	// State is empty if the provider could not be asked, and Err then says why.
	State   string
	Err     error
	Stopped bool
}

// Agree turns the providers' statements, by name, into testimony. It takes them all to say
// that the machine has stopped: one that could not be asked might have said that it runs.
func Agree(statements map[string]Statement) (word Testimony, doubt string) {
	if len(statements) == 0 {
		return Testimony{}, "no provider knows the machine"
	}
	names := slices.Sorted(maps.Keys(statements))
	said, unanimous := make([]string, len(names)), true
	for i, name := range names {
		statement := statements[name]
		said[i] = "provider " + name + " says that the machine is " + statement.State
		if statement.Err != nil {
			said[i] = fmt.Sprintf("provider %s cannot be asked: %v", name, statement.Err)
		}
		unanimous = unanimous && statement.Stopped && statement.Err == nil
	}
	if !unanimous {
		return Testimony{}, strings.Join(said, "; ")
	}
	return Testimony{Provider: names[0], State: statements[names[0]].State}, ""
}

// Spares says why a pod on a dead machine must not be forced, or returns "". The snapshot is of the pod's namespace.
func (s Snapshot) Spares(pod *corev1.Pod) string {
	at := slices.IndexFunc(s.Clusters, func(found *Found) bool { return found.has(pod) })
	if _, local := s.LocalDisk(pod, at >= 0); local {
		return "it has, or may have, a local disk"
	}
	if at < 0 {
		return ""
	}
	if down := s.absentFrom(s.Clusters[at]); len(down) > 1 {
		return fmt.Sprintf("several members of %s are down: %s", s.Clusters[at].Ref, Enumerate(down))
	}
	return ""
}

// absentFrom goes by Kubernetes alone, since a cluster with several brokers down may not answer.
func (s Snapshot) absentFrom(found *Found) (down []string) {
	lacking := map[string]int{}
	for _, name := range found.Pods {
		pod := s.Pod(found.Ref.Namespace, name)
		if node := s.Node(pod.Spec.NodeName); node == nil || !NodeReady(node) || !PodReady(pod) {
			down = append(down, name)
		}
		if set := s.setBehind(pod); set != nil {
			if _, counted := lacking[set.String()]; !counted {
				lacking[set.String()] = set.wantedPods()
			}
			lacking[set.String()]--
		}
	}
	for set, count := range lacking {
		for range count {
			down = append(down, "a missing pod of "+set)
		}
	}
	return down
}

// wantedPods is zero if it is not known.
func (s *Set) wantedPods() int {
	switch {
	case s.statefulSet != nil && s.statefulSet.Spec.Replicas != nil:
		return int(*s.statefulSet.Spec.Replicas)
	case s.pool != nil:
		return s.pool.Spec.Replicas
	}
	return 0
}
