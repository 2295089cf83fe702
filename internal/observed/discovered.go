package observed

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// MemberOfAnnotation makes a pod a broker of a cluster in the pod's own namespace, whatever its labels say. Its value
// is SYSTEM/NAME.
const MemberOfAnnotation = "decant/member-of"

// DiscoveredCluster is a broker cluster or a ZooKeeper ensemble that was found in Kubernetes. It has the names of the
// cluster's pods and, once Decant has queried the cluster, the state that the cluster reported.
type DiscoveredCluster struct {
	Ref model.ClusterRef
	// Pods names the pods of the cluster's brokers, or of a ZooKeeper ensemble's members. It is empty if only KRaft
	// controllers were found under this name.
	Pods []string
	// Controllers names the pods that look like KRaft controllers and are not brokers. Only the quorum can confirm that
	// they are voters.
	Controllers []string
	// Configured is true if the worker's configuration has an entry for the cluster.
	Configured bool
	// State is valid only if Err is nil.
	State Cluster
	Err   error
	// CannotReplaceBrokers and CannotReplaceVoters are true if Decant cannot bring such a member back on an empty disk,
	// because its adapter for this broker system does not implement that. Those members can be upgraded only if they
	// keep their disks.
	CannotReplaceBrokers, CannotReplaceVoters bool
	// Identities has the answer of each pod that was asked for its identity, by the pod's name.
	Identities map[string]IdentityResult
	// PodSetup is filled in only if the cluster's brokers run in StatefulSets.
	PodSetup PodSetup
	// ExpectedDown are the members whose absence does not count against the cluster's health.
	ExpectedDown []model.WaveMember
}

// IdentityResult is the identity that a pod reported, or the error from asking it.
type IdentityResult struct {
	Identity Identity
	Err      error
}

// HasOnlyControllers reports whether only KRaft controllers were found under the cluster's name. They may be the voters
// of a cluster with another name.
func (d *DiscoveredCluster) HasOnlyControllers() bool {
	return len(d.Pods) == 0 && len(d.Controllers) > 0
}

// IsBrokerPod reports whether a pod is named in d.Pods, so it is also true of a ZooKeeper member. Unlike IsBroker, it
// works before the cluster has reported its state.
func (d *DiscoveredCluster) IsBrokerPod(pod *corev1.Pod) bool {
	return pod.Namespace == d.Ref.Namespace && slices.Contains(d.Pods, pod.Name)
}

// ListsPod reports whether a pod is named in d.Pods, or runs a voter that the cluster reports.
func (d *DiscoveredCluster) ListsPod(pod *corev1.Pod) bool {
	return d.IsBrokerPod(pod) || pod.Namespace == d.Ref.Namespace && d.State.VoterIn(pod.Name) != nil
}

// podMayBeController reports whether a pod looks like, or is labelled as, one of the cluster's KRaft controllers.
func (d *DiscoveredCluster) podMayBeController(objects inventory.Objects, pod *corev1.Pod) bool {
	labels := objects.Kinds.LabelsOf(pod)
	labelled := labels.IsVoter && labels.System == d.Ref.System && labels.Cluster == d.Ref.Name
	return pod.Namespace == d.Ref.Namespace && (labelled || slices.Contains(d.Controllers, pod.Name))
}

// PodMayBeMember reports whether a pod is, or may be, one of the cluster's brokers or voters.
func (d *DiscoveredCluster) PodMayBeMember(objects inventory.Objects, pod *corev1.Pod) bool {
	return d.ListsPod(pod) || d.podMayBeController(objects, pod)
}

// Identify returns the identity that a pod reported. It fails unless the cluster's state confirms that identity.
func (d *DiscoveredCluster) Identify(pod string) (Identity, error) {
	answer, asked := d.Identities[pod]
	switch {
	case !asked:
		return Identity{}, errors.New("the pod is not running")
	case answer.Err != nil:
		return Identity{}, answer.Err
	}
	return answer.Identity, d.State.ConfirmIdentity(pod, answer.Identity)
}

// IsBroker reports whether the named pod runs a broker, as opposed to a member that is only a voter. It is false until
// the cluster has reported its brokers.
func (d *DiscoveredCluster) IsBroker(pod string) bool {
	return len(d.State.Brokers) > 0 && slices.Contains(d.Pods, pod)
}

// MemberPodNames names the pods of the cluster's brokers and voters.
func (d *DiscoveredCluster) MemberPodNames() []string {
	names := slices.Clone(d.Pods)
	for _, voter := range d.State.Voters {
		names = lists.AppendNew(names, voter.Pod)
	}
	return names
}

// AnswersAs reports whether a pod reported itself as the given broker of this cluster.
func (d *DiscoveredCluster) AnswersAs(pod string, id int32) bool {
	answer, asked := d.Identities[pod]
	return asked && answer.Err == nil && answer.Identity.ClusterID == d.State.ID && answer.Identity.BrokerID == id
}

// PodsOf lists the pods of a cluster's brokers. Once the cluster has reported its state, it lists the voters' pods too.
func PodsOf(objects inventory.Objects, cluster *DiscoveredCluster) []*corev1.Pod {
	return objects.PodsWhere(cluster.ListsPod)
}

// PodsNamed looks up the named pods in the cluster's namespace. A pod that does not exist is nil in the result.
func PodsNamed(objects inventory.Objects, cluster *DiscoveredCluster, names []string) []*corev1.Pod {
	return lists.Map(names, func(name string) *corev1.Pod { return objects.Pod(cluster.Ref.Namespace, name) })
}

// PodSetup has the Services, ConfigMaps and Secrets that determine how a cluster's pods start and how clients reach them.
type PodSetup struct {
	Services []corev1.Service
	// ConfigMaps has the data of the ConfigMaps that the pods use. Scripts has the Redpanda chart's start-up scripts,
	// each under the name of the Secret that contains it.
	ConfigMaps map[string]map[string]string
	Scripts    map[string]string
	// SecretKeys has the sorted keys of each Secret that the pods mount, without the values.
	SecretKeys map[string][]string
	// ReadErr is why the setup could not be read. It blocks only the steps that depend on the setup.
	ReadErr error
}

// StatefulSetsOf lists the StatefulSets that run a cluster's pods.
func StatefulSetsOf(objects inventory.Objects, cluster *DiscoveredCluster) []*appsv1.StatefulSet {
	var sets []*appsv1.StatefulSet
	for _, name := range cluster.Pods {
		if set := objects.StatefulSetOf(objects.Pod(cluster.Ref.Namespace, name)); set != nil {
			sets = lists.AppendNew(sets, set)
		}
	}
	return sets
}

// BrokerStatefulSets lists the StatefulSets that run a cluster's brokers. It returns nil for a cluster that has only
// voters.
func BrokerStatefulSets(objects inventory.Objects, cluster *DiscoveredCluster) []*appsv1.StatefulSet {
	if len(cluster.State.Brokers) == 0 {
		return nil
	}
	return StatefulSetsOf(objects, cluster)
}

// AbsentBrokers names the cluster's possible brokers whose pods have been deleted and not yet recreated, and whose PVCs
// still exist. If a workload in the namespace has no pod left, nothing shows which cluster it belongs to, so its
// missing pods are included.
func AbsentBrokers(objects inventory.Objects, cluster *DiscoveredCluster) []string {
	var absent []string
	for _, workload := range objects.WorkloadsIn(cluster.Ref.Namespace) {
		names := workload.WantedPods()
		exists := func(name string) bool { return objects.Pod(workload.Namespace(), name) != nil }
		isBroker := func(name string) bool { return slices.Contains(cluster.Pods, name) }
		if slices.ContainsFunc(names, isBroker) || !slices.ContainsFunc(names, exists) {
			absent = append(absent, lists.Filter(names, func(name string) bool {
				return !exists(name) && len(objects.PVCsCreatedFor(workload, name)) > 0
			})...)
		}
	}
	return absent
}

// RackLabel finds the key of the node label whose value matches every broker's rack. It prefers the zone label, and
// falls back to the zone label if no label matches. It returns "" for a cluster with one rack.
func RackLabel(cluster *DiscoveredCluster, snapshot Snapshot) string {
	racks, matches, scheduled := map[string]bool{}, map[string]int{}, 0
	for _, broker := range cluster.State.Brokers {
		racks[broker.Rack] = true
		pod := snapshot.Pod(cluster.Ref.Namespace, broker.Pod)
		if pod == nil || snapshot.Node(pod.Spec.NodeName) == nil {
			continue
		}
		scheduled++
		for key, value := range snapshot.Node(pod.Spec.NodeName).Labels {
			if value == broker.Rack {
				matches[key]++
			}
		}
	}
	if len(racks) < 2 {
		return ""
	}
	for _, key := range slices.Sorted(maps.Keys(matches)) {
		if matches[key] == scheduled && matches[corev1.LabelTopologyZone] < scheduled {
			return key
		}
	}
	return corev1.LabelTopologyZone
}

// ExpectDown sets ExpectedDown to the wave members that belong to this cluster.
func (d *DiscoveredCluster) ExpectDown(waveMembers []model.WaveMember) {
	d.ExpectedDown = lists.Filter(waveMembers, func(other model.WaveMember) bool { return other.Cluster == d.Ref.String() })
}

// ExpectDownWith is like ExpectDown, but also expects the given member to be down.
//
// There is one exception. In a system whose brokers vote on the metadata, rebuilding a broker costs the quorum a vote.
// If the given member is such a broker and is rebuilt, only the members on its node are expected to be down.
func (d *DiscoveredCluster) ExpectDownWith(member model.Member, waveMembers []model.WaveMember) {
	d.ExpectDown(append(slices.Clone(waveMembers), member.AsWaveMember()))
	if len(d.State.Rules().VotingBrokers(d.State.Brokers)) > 0 && member.RebuildsBroker() {
		d.ExpectedDown = slices.DeleteFunc(d.ExpectedDown, func(other model.WaveMember) bool { return other.Node != member.Node })
	}
}

// ExpectsPodDown reports whether the named pod belongs to a member in ExpectedDown.
func (d *DiscoveredCluster) ExpectsPodDown(name string) bool {
	return slices.ContainsFunc(d.ExpectedDown, func(other model.WaveMember) bool { return model.IsPod(other.Pod, other.HasGeneratedName, name) })
}

// ExpectsBrokerDown reports whether a broker is in ExpectedDown.
func (d *DiscoveredCluster) ExpectsBrokerDown(id int32) bool {
	return slices.ContainsFunc(d.ExpectedDown, func(other model.WaveMember) bool { return !other.NoBrokerID && other.ID == id })
}

// AdvisedError is a failure to read a cluster, together with advice on how to fix it. UnreachableBlocker shows that
// advice.
type AdvisedError struct {
	Err error
	Fix string
}

func (e *AdvisedError) Error() string { return e.Err.Error() }

func (e *AdvisedError) Unwrap() error { return e.Err }

// RefusedError is an error that a broker returned and would return again, such as a rejected login.
type RefusedError struct{ Err error }

func (e RefusedError) Error() string { return e.Err.Error() }

func (e RefusedError) Unwrap() error { return e.Err }

// UnsupportedError means that a cluster runs a version of its system that is too old. Such a cluster reports an
// incomplete state, and returning an error keeps Decant from acting on that state.
type UnsupportedError struct{ System, Version, Minimum string }

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("a broker runs %s %s, and Decant needs %s or later", e.System, e.Version, e.Minimum)
}

// UnreachableBlocker is the blocker for a cluster that could not be read. The type of the error decides the reason and
// the fix.
func UnreachableBlocker(cluster model.ClusterRef, err error) upgrade.Blocker {
	blocker := upgrade.Blocker{
		Reason: upgrade.ReasonUnreachable, Subject: cluster.String(),
		Message: fmt.Sprintf("cannot read the %s cluster: %v", cluster.System, err),
		Fix: "Check that the brokers are running, and that Decant may port-forward to their pods or can reach them directly. " +
			"Then check the port, TLS and credentials under clusters in the worker's configuration.",
	}
	if _, refused := errors.AsType[RefusedError](err); refused {
		blocker.Reason, blocker.Message = upgrade.ReasonRefused, fmt.Sprintf("the %s cluster refuses Decant: %v", cluster.System, err)
		blocker.Fix = "Fix what the broker's error names: the login in the worker's configuration, that login's permissions, " +
			"or the cluster's setting or policy. Decant keeps retrying."
	}
	if advised, ok := errors.AsType[*AdvisedError](err); ok {
		blocker.Fix = advised.Fix
	}
	if unsupported, ok := errors.AsType[*UnsupportedError](err); ok {
		blocker.Reason, blocker.Message = upgrade.ReasonUnsupportedVersion, unsupported.Error()
		blocker.Fix = fmt.Sprintf("Upgrade every broker to %s %s or later first.", unsupported.System, unsupported.Minimum)
	}
	return blocker
}
