package plan

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// MemberOf is the annotation that makes a pod a broker of the cluster SYSTEM/NAME in its own namespace, whatever its labels say.
const MemberOf = "decant/member-of"

// Found is a broker cluster or a ZooKeeper ensemble: its pods, and its own account of itself if it was asked.
type Found struct {
	Ref ClusterRef
	// Pods is empty if only controllers go by this name.
	Pods []string
	// Controllers are the pods that look like its voters and are no brokers. Only its quorum can confirm that.
	Controllers []string
	// Configured is true if the configuration has an entry for it.
	Configured bool
	// State is valid only if Err is nil.
	State Cluster
	Err   error
	// Answers holds what the pods that were asked said of themselves.
	Answers map[string]Answer
	// Setup is read for a cluster whose brokers run in StatefulSets.
	Setup Setup
	// Excused are the members whose absence does not count against the cluster's health.
	Excused []Mate
}

// Answer is a pod's identity, or why it gave none.
type Answer struct {
	Identity Identity
	Err      error
}

// OnlyControllers reports whether no broker goes by the cluster's name. Its controllers may still be the voters of another.
func (f *Found) OnlyControllers() bool { return len(f.Pods) == 0 && len(f.Controllers) > 0 }

func (f *Found) isBrokerPod(pod *corev1.Pod) bool {
	return pod.Namespace == f.Ref.Namespace && slices.Contains(f.Pods, pod.Name)
}

// lists reports whether the pod is one of the cluster's brokers, or a voter by the cluster's own word.
func (f *Found) lists(pod *corev1.Pod) bool {
	return f.isBrokerPod(pod) || pod.Namespace == f.Ref.Namespace && f.State.VoterIn(pod.Name) != nil
}

func (f *Found) seemsToHave(pod *corev1.Pod) bool {
	labelled := strimziController(pod) && f.Ref.System == "kafka" && StrimziCluster(pod) == f.Ref.Name
	return pod.Namespace == f.Ref.Namespace && (labelled || slices.Contains(f.Controllers, pod.Name))
}

func (f *Found) has(pod *corev1.Pod) bool { return f.lists(pod) || f.seemsToHave(pod) }

// AdvisedError is a failure to read a cluster that knows its own fix.
type AdvisedError struct {
	Err error
	Fix string
}

func (e *AdvisedError) Error() string { return e.Err.Error() }
func (e *AdvisedError) Unwrap() error { return e.Err }

// RefusedError is an error that a broker has answered with, and would again.
type RefusedError struct{ Err error }

func (e RefusedError) Error() string { return e.Err.Error() }

func (e RefusedError) Unwrap() error { return e.Err }

// UnsupportedError is the failure to read a cluster whose release is too old. It is an error, so that nothing acts on half a state.
type UnsupportedError struct{ System, Version, Minimum string }

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("a broker runs %s %s, and Decant needs %s or later", e.System, e.Version, e.Minimum)
}

func (f *Found) identify(pod string) (Identity, error) {
	answer, asked := f.Answers[pod]
	switch {
	case !asked:
		return Identity{}, errors.New("it is not running")
	case answer.Err != nil:
		return Identity{}, answer.Err
	}
	return answer.Identity, f.State.Confirm(pod, answer.Identity)
}

// Unreachable words a broker cluster's silence, or its refusal.
func Unreachable(cluster ClusterRef, err error) upgrade.Blocker {
	blocker := upgrade.Blocker{
		Reason: upgrade.ReasonUnreachable, Subject: cluster.String(),
		Message: fmt.Sprintf("cannot read the %s cluster: %v", cluster.System, err),
		Fix:     "Check that the brokers run, that Decant may port-forward to their pods or reach them directly, and the port, TLS and credentials under clusters in its configuration.",
	}
	if _, refused := errors.AsType[RefusedError](err); refused {
		blocker.Reason, blocker.Message = upgrade.ReasonRefused, fmt.Sprintf("the %s cluster refuses Decant: %v", cluster.System, err)
		blocker.Fix = "Fix what the broker names: the login in the worker's configuration, its rights, or the setting or policy that refuses. Decant keeps asking."
	}
	if advised, ok := errors.AsType[*AdvisedError](err); ok {
		blocker.Fix = advised.Fix
	}
	if old, ok := errors.AsType[*UnsupportedError](err); ok {
		blocker.Reason, blocker.Message = upgrade.ReasonUnsupportedVersion, old.Error()
		blocker.Fix = fmt.Sprintf("Upgrade every broker to %s %s or later first.", old.System, old.Minimum)
	}
	return blocker
}

// IsBroker tells a pod that holds partitions from one that holds only metadata.
func (f *Found) IsBroker(pod string) bool {
	return len(f.State.Brokers) > 0 && slices.Contains(f.Pods, pod)
}

// members names the pods of the cluster's brokers and voters.
func (f *Found) members() []string {
	names := slices.Clone(f.Pods)
	for _, voter := range f.State.Voters {
		names = appendNew(names, voter.Pod)
	}
	return names
}

func (f *Found) answersAs(pod string, id int32) bool {
	answer, asked := f.Answers[pod]
	return asked && answer.Err == nil && answer.Identity.ClusterID == f.State.ID && answer.Identity.BrokerID == id
}

// podsOf lists a cluster's brokers, and its voters if it has been asked.
func (o Objects) podsOf(found *Found) []*corev1.Pod {
	var pods []*corev1.Pod
	for i := range o.Pods {
		if pod := &o.Pods[i]; found.lists(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (o Objects) podsNamed(found *Found, names []string) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, name := range names {
		pods = append(pods, o.Pod(found.Ref.Namespace, name))
	}
	return pods
}
