package observed

import (
	"errors"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"maps"
	"slices"
)

// MemberOfAnnotation is the annotation that makes a pod a broker of the cluster SYSTEM/NAME in its own namespace, whatever its labels say.
const MemberOfAnnotation = "decant/member-of"

// DiscoveredCluster is a broker cluster or a ZooKeeper ensemble: its pods, and its own account of itself if it was asked.
type DiscoveredCluster struct {
	Ref model.ClusterRef
	// Pods is empty if only controllers go by this name.
	Pods []string
	// Controllers are the pods that look like its voters and are no brokers. Only its quorum can confirm that.
	Controllers []string
	// Configured is true if the configuration has an entry for it.
	Configured bool
	// State is valid only if Err is nil.
	State Cluster
	Err   error
	// Identities holds what the pods that were asked said of themselves.
	Identities map[string]IdentityResult
	// Setup is read for a cluster whose brokers run in StatefulSets.
	Setup Setup
	// ExpectedDown are the members whose absence does not count against the cluster's health.
	ExpectedDown []model.WaveMember
}

// IdentityResult is a pod's identity, or why it gave none.
type IdentityResult struct {
	Identity Identity
	Err      error
}

// HasOnlyControllers reports whether no broker goes by the cluster's name. Its controllers may still be the voters of another.
func (f *DiscoveredCluster) HasOnlyControllers() bool {
	return len(f.Pods) == 0 && len(f.Controllers) > 0
}

func (f *DiscoveredCluster) IsBrokerPod(pod *corev1.Pod) bool {
	return pod.Namespace == f.Ref.Namespace && slices.Contains(f.Pods, pod.Name)
}

// ListsPod reports whether the pod is one of the cluster's brokers, or a voter by the cluster's own word.
func (f *DiscoveredCluster) ListsPod(pod *corev1.Pod) bool {
	return f.IsBrokerPod(pod) || pod.Namespace == f.Ref.Namespace && f.State.VoterIn(pod.Name) != nil
}

func (f *DiscoveredCluster) mayHaveController(o inventory.Objects, pod *corev1.Pod) bool {
	labels := o.Kinds.LabelsOf(pod)
	labelled := labels.IsVoter && labels.System == f.Ref.System && labels.Cluster == f.Ref.Name
	return pod.Namespace == f.Ref.Namespace && (labelled || slices.Contains(f.Controllers, pod.Name))
}

// MayHaveMember reports whether the pod is, or may be, one of the cluster's brokers or voters.
func (f *DiscoveredCluster) MayHaveMember(o inventory.Objects, pod *corev1.Pod) bool {
	return f.ListsPod(pod) || f.mayHaveController(o, pod)
}

func (f *DiscoveredCluster) Identify(pod string) (Identity, error) {
	answer, asked := f.Identities[pod]
	switch {
	case !asked:
		return Identity{}, errors.New("it is not running")
	case answer.Err != nil:
		return Identity{}, answer.Err
	}
	return answer.Identity, f.State.ConfirmIdentity(pod, answer.Identity)
}

// IsBroker tells a pod that holds partitions from one that holds only metadata.
func (f *DiscoveredCluster) IsBroker(pod string) bool {
	return len(f.State.Brokers) > 0 && slices.Contains(f.Pods, pod)
}

// MemberPodNames names the pods of the cluster's brokers and voters.
func (f *DiscoveredCluster) MemberPodNames() []string {
	names := slices.Clone(f.Pods)
	for _, voter := range f.State.Voters {
		names = lists.AppendNew(names, voter.Pod)
	}
	return names
}

func (f *DiscoveredCluster) AnswersAs(pod string, id int32) bool {
	answer, asked := f.Identities[pod]
	return asked && answer.Err == nil && answer.Identity.ClusterID == f.State.ID && answer.Identity.BrokerID == id
}

// PodsOf lists a cluster's brokers, and its voters if it has been asked.
func PodsOf(o inventory.Objects, found *DiscoveredCluster) []*corev1.Pod {
	var pods []*corev1.Pod
	for i := range o.Pods {
		if pod := &o.Pods[i]; found.ListsPod(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func PodsNamed(o inventory.Objects, found *DiscoveredCluster, names []string) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, name := range names {
		pods = append(pods, o.Pod(found.Ref.Namespace, name))
	}
	return pods
}

// Setup is what a cluster's pods start from, and are reached through, besides their templates.
type Setup struct {
	Services []corev1.Service
	// ConfigMaps has the data of those that the pods use, and Scripts the Redpanda chart's start-up scripts by the names of their Secrets.
	ConfigMaps map[string]map[string]string
	Scripts    map[string]string
	// SecretKeys has the sorted keys of each Secret that they mount, without the values.
	SecretKeys map[string][]string
	// Err is why it could not be read. It blocks only what depends on it.
	Err error
}

// StatefulSetsOf lists the StatefulSets that run a cluster's pods.
func StatefulSetsOf(o inventory.Objects, found *DiscoveredCluster) []*appsv1.StatefulSet {
	var sets []*appsv1.StatefulSet
	for _, name := range found.Pods {
		if set := o.StatefulSetOf(o.Pod(found.Ref.Namespace, name)); set != nil {
			sets = lists.AppendNew(sets, set)
		}
	}
	return sets
}

// BrokerStatefulSets lists the StatefulSets that run a cluster's brokers. An ensemble of voters has none.
func BrokerStatefulSets(o inventory.Objects, found *DiscoveredCluster) []*appsv1.StatefulSet {
	if len(found.State.Brokers) == 0 {
		return nil
	}
	return StatefulSetsOf(o, found)
}

// AbsentBrokers names the pods that have disks, have been deleted and not yet made anew, and may be the cluster's.
// A set with no pod left to tell by may be any cluster's.
func AbsentBrokers(o inventory.Objects, found *DiscoveredCluster) []string {
	var absent []string
	for _, set := range o.WorkloadsIn(found.Ref.Namespace) {
		names := set.WantedPods()
		exists := func(name string) bool { return o.Pod(set.Namespace(), name) != nil }
		isBroker := func(name string) bool { return slices.Contains(found.Pods, name) }
		if slices.ContainsFunc(names, isBroker) || !slices.ContainsFunc(names, exists) {
			absent = append(absent, slices.DeleteFunc(names, func(name string) bool { return exists(name) || len(o.PVCsCreatedFor(set, name)) == 0 })...)
		}
	}
	return absent
}

// RackLabel finds the node label from which brokers take their rack. It is "" for a cluster with one rack.
func RackLabel(found *DiscoveredCluster, s Snapshot) string {
	racks, matches, placed := map[string]bool{}, map[string]int{}, 0
	for _, broker := range found.State.Brokers {
		racks[broker.Rack] = true
		pod := s.Pod(found.Ref.Namespace, broker.Pod)
		if pod == nil || s.Node(pod.Spec.NodeName) == nil {
			continue
		}
		placed++
		for key, value := range s.Node(pod.Spec.NodeName).Labels {
			if value == broker.Rack {
				matches[key]++
			}
		}
	}
	if len(racks) < 2 {
		return ""
	}
	for _, key := range slices.Sorted(maps.Keys(matches)) {
		if matches[key] == placed && matches[corev1.LabelTopologyZone] < placed {
			return key
		}
	}
	return corev1.LabelTopologyZone
}

// ExpectDown has the cluster's health judged without the given members of the wave.
func (f *DiscoveredCluster) ExpectDown(waveMembers []model.WaveMember) {
	f.ExpectedDown = slices.DeleteFunc(slices.Clone(waveMembers), func(other model.WaveMember) bool { return other.Cluster != f.Ref.String() })
}

// ExpectDownWith is Excuse for a step that takes a member out. Where brokers vote, a rebuild costs a voter, so no other node's may be missing.
func (f *DiscoveredCluster) ExpectDownWith(member model.Member, waveMembers []model.WaveMember) {
	f.ExpectDown(append(slices.Clone(waveMembers), member.AsWaveMember()))
	if len(f.State.Rules().VotingBrokers(f.State.Brokers)) > 0 && member.RebuildsBroker() {
		f.ExpectedDown = slices.DeleteFunc(f.ExpectedDown, func(other model.WaveMember) bool { return other.Node != member.Node })
	}
}

func (f *DiscoveredCluster) ExpectsPodDown(name string) bool {
	return slices.ContainsFunc(f.ExpectedDown, func(other model.WaveMember) bool { return model.IsPod(other.Pod, other.GeneratedName, name) })
}

func (f *DiscoveredCluster) ExpectsBrokerDown(id int32) bool {
	return slices.ContainsFunc(f.ExpectedDown, func(other model.WaveMember) bool { return !other.NoBrokerID && other.ID == id })
}
