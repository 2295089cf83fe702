package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/internal/workload/configurator"
	"github.com/decant/decant/upgrade"
)

// Reachable is the annotation on a StatefulSet by which a person confirms, for a list of
// pods, that clients outside reach each at its advertised address on whichever node it runs.
const Reachable = "decant/reachable"

// Confirmed reports whether a person has confirmed that clients reach a pod.
func Confirmed(set metav1.Object, pod string) bool { return slices.Contains(confirmations(set), pod) }

func confirmations(object metav1.Object) []string {
	return strings.Fields(strings.ReplaceAll(object.GetAnnotations()[Reachable], ",", " "))
}

// ConfirmCommand is the command that confirms the pods, beside those that are confirmed already.
func ConfirmCommand(set *appsv1.StatefulSet, pods ...string) string {
	return confirmCommand("statefulset", set, pods...)
}

func confirmCommand(kind string, object metav1.Object, pods ...string) string {
	pods = lists.AppendNew(confirmations(object), pods...)
	return fmt.Sprintf("kubectl -n %s annotate --overwrite %s %s %s=%s", object.GetNamespace(), kind, object.GetName(), Reachable, strings.Join(pods, ","))
}

// Addresses describes how clients reach the brokers of a StatefulSet. answers has what some of them advertise.
func Addresses(o inventory.Objects, set *appsv1.StatefulSet, setup observed.Setup, answers map[string]observed.IdentityResult) address.Set {
	addresses := address.Set{Services: setup.Services, SecretKeys: map[string][]string{}, Configuration: configurationOf(&set.Spec.Template.Spec, setup)}
	for _, secret := range MountedSecrets(&set.Spec.Template.Spec) {
		addresses.SecretKeys[secret] = setup.SecretKeys[secret]
	}
	for _, name := range inventory.StatefulSetWorkload(set).WantedPods() {
		if pod := o.Pod(set.Namespace, name); pod != nil {
			addresses.Brokers = append(addresses.Brokers, address.Broker{
				Pod: address.Pod{Name: name, Ordinal: inventory.OrdinalOf(name)}, Object: pod, Node: o.Node(pod.Spec.NodeName), Advertised: answers[name].Identity.Advertised,
			})
		}
	}
	return addresses
}

// MountedSecrets names the Secrets in a pod's volumes.
func MountedSecrets(pod *corev1.PodSpec) (names []string) {
	for _, volume := range pod.Volumes {
		if volume.Secret != nil {
			names = append(names, volume.Secret.SecretName)
		}
		for _, source := range cmp.Or(volume.Projected, &corev1.ProjectedVolumeSource{}).Sources {
			if source.Secret != nil {
				names = append(names, source.Secret.Name)
			}
		}
	}
	return names
}

// configurationOf is the text in which a pod's addresses could be written out. Under the Redpanda chart that is only its script.
func configurationOf(pod *corev1.PodSpec, setup observed.Setup) string {
	if script, found := setup.Scripts[configurator.SecretOf(pod)]; found {
		return script
	}
	var texts []string
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		texts = slices.Concat(texts, container.Command, container.Args)
		for _, variable := range container.Env {
			texts = append(texts, variable.Name+"="+variable.Value)
		}
	}
	for _, data := range setup.ConfigMaps {
		texts = slices.AppendSeq(texts, maps.Values(data))
	}
	return strings.Join(texts, "\n")
}

func unreadSetup(found *observed.DiscoveredCluster) []upgrade.Blocker {
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonAddress, Subject: found.Ref.String(),
		Message: fmt.Sprintf("cannot tell how clients reach the brokers: %v", found.Setup.Err),
		Fix:     fmt.Sprintf("Let Decant list Services, and read ConfigMaps and Secrets, in namespace %s.", found.Ref.Namespace),
	}}
}

// unconfirmed words the gaps in a pod's addresses, unless a person has confirmed that they are closed. The command confirms the pods in all.
func unconfirmed(set *appsv1.StatefulSet, pod string, gaps []address.Gap, all ...string) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, gap := range gaps {
		if gap.StopsPod {
			blockers = append(blockers, upgrade.Blocker{Reason: upgrade.ReasonAddress, Subject: set.Namespace + "/" + pod, Message: gap.Message, Fix: gap.Fix})
		}
		if gap.StopsPod || Confirmed(set, pod) {
			continue
		}
		if configurator.SecretOf(&set.Spec.Template.Spec) != "" {
			gap.Fix += " With the chart's values external.type=LoadBalancer and external.externalDns.enabled=true, external-dns keeps such records."
		}
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonAddress, Subject: set.Namespace + "/" + pod, Message: gap.Message,
			Fix: fmt.Sprintf("%s When that is done, or if no client uses the listener, confirm it with `%s`.", gap.Fix, ConfirmCommand(set, all...)),
		})
	}
	return blockers
}

// leavesItsMachine is false of a machine that is dead, or is going whatever Decant does, since that takes its address with it in any case.
func leavesItsMachine(s observed.Snapshot, request upgrade.Request, member model.Member) bool {
	return member.ChangesMachine() && request.Trigger != upgrade.TriggerHold && inventory.NodeReady(cmp.Or(s.Node(member.Node), &corev1.Node{}))
}

// checkNodePorts blocks a broker of Strimzi's that keeps its id, and with it a host that was written down for its old machine.
func checkNodePorts(s observed.Snapshot, request upgrade.Request, member model.Member, kafka *inventory.Kafka) (blockers []upgrade.Blocker) {
	if kafka == nil || member.VoterOnly || !leavesItsMachine(s, request, member) || Confirmed(kafka, member.Pod) {
		return nil
	}
	for _, listener := range kafka.Spec.Kafka.Listeners {
		for _, override := range listener.Configuration.Brokers {
			if listener.Type == "nodeport" && override.Broker == member.ID && override.AdvertisedHost != "" {
				blockers = append(blockers, upgrade.Blocker{
					Reason: upgrade.ReasonAddress, Subject: member.String(),
					Message: fmt.Sprintf("it advertises %s on the node port of listener %s, which may lead only to the machine that it is leaving", override.AdvertisedHost, listener.Name),
					Fix: fmt.Sprintf("Remove that advertisedHost, so that Strimzi uses the address of the pod's node. If the host works on whichever node the pod runs, confirm it with `%s`.",
						confirmCommand("kafka", kafka, member.Pod)),
				})
			}
		}
	}
	return blockers
}

// checkAddressMoves blocks a broker whose outside address would stay behind on its machine.
func checkAddressMoves(s observed.Snapshot, request upgrade.Request, member model.Member, set *appsv1.StatefulSet) []upgrade.Blocker {
	found := s.ClusterOf(member.Cluster)
	addresses := Addresses(s.Objects, set, found.Setup, found.Identities)
	switch {
	case !leavesItsMachine(s, request, member) || !addresses.HasOutsideListener():
		return nil
	case found.Setup.Err != nil:
		return unreadSetup(found)
	}
	return unconfirmed(set, member.Pod, addresses.CheckMove(member.Pod), inventory.StatefulSetWorkload(set).WantedPods()...)
}

// unusedListenerNotes says which listeners Decant takes no care of.
func unusedListenerNotes(found *observed.DiscoveredCluster, member model.Member) []string {
	broker := address.Broker{Pod: address.Pod{Name: member.Pod}, Advertised: found.Identities[member.Pod].Identity.Advertised}
	if unused := broker.Unused(); len(unused) > 0 && member.DiskAction != upgrade.FateKeep {
		return []string{fmt.Sprintf("The brokers of %s advertise bare pod names on listener %s, as the Redpanda chart does without external.domain and external.addresses. "+
			"No DNS has such names, so Decant counts that listener as unused.", member.Cluster, wording.Enumerate(unused))}
	}
	return nil
}

// PodsToCompare names further brokers to ask, so that the pattern of their outside addresses shows: three of each StatefulSet, if any has one.
func PodsToCompare(o inventory.Objects, found *observed.DiscoveredCluster) []string {
	const enough = 3
	var pods []string
	outside := false
	for _, set := range observed.BrokerSets(o, found) {
		outside = outside || Addresses(o, set, observed.Setup{}, found.Identities).HasOutsideListener()
		names := inventory.StatefulSetWorkload(set).WantedPods()
		pods = append(pods, names[:min(enough, len(names))]...)
	}
	return slices.DeleteFunc(pods, func(name string) bool {
		_, asked := found.Identities[name]
		return asked || !outside
	})
}
