package statefulset

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/internal/workload/configurator"
	"github.com/decant/decant/upgrade"
)

// addressesOf describes how clients reach the brokers of a StatefulSet. answers has what some of them advertise.
func addressesOf(o inventory.Objects, set *appsv1.StatefulSet, setup observed.Setup, answers map[string]observed.IdentityResult) address.Set {
	addresses := address.Set{Services: setup.Services, SecretKeys: map[string][]string{}, Configuration: configurationOf(&set.Spec.Template.Spec, setup)}
	for _, secret := range mountedSecrets(&set.Spec.Template.Spec) {
		addresses.SecretKeys[secret] = setup.SecretKeys[secret]
	}
	for _, name := range (described{set}).WantedPods() {
		if pod := o.Pod(set.Namespace, name); pod != nil {
			addresses.Brokers = append(addresses.Brokers, address.Broker{
				Pod: address.Pod{Name: name, Ordinal: inventory.OrdinalOf(name)}, Object: pod, Node: o.Node(pod.Spec.NodeName), Advertised: answers[name].Identity.Advertised,
			})
		}
	}
	return addresses
}

// mountedSecrets names the Secrets in a pod's volumes.
func mountedSecrets(pod *corev1.PodSpec) (names []string) {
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
		if gap.PreventsStart {
			blockers = append(blockers, upgrade.Blocker{Reason: upgrade.ReasonAddress, Subject: set.Namespace + "/" + pod, Message: gap.Message, Fix: gap.Fix})
		}
		if gap.PreventsStart || address.IsConfirmed(set, pod) {
			continue
		}
		if configurator.SecretOf(&set.Spec.Template.Spec) != "" {
			gap.Fix += " With the chart's values external.type=LoadBalancer and external.externalDns.enabled=true, external-dns keeps such records."
		}
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonAddress, Subject: set.Namespace + "/" + pod, Message: gap.Message,
			Fix: fmt.Sprintf("%s When that is done, or if no client uses the listener, confirm it with `%s`.", gap.Fix, address.ConfirmCommand("statefulset", set, all...)),
		})
	}
	return blockers
}

// Check blocks a broker whose outside address would stay behind on its machine.
func (Kind) Check(s observed.Snapshot, request upgrade.Request, member model.Member, pod *corev1.Pod) []upgrade.Blocker {
	found, set := s.ClusterOf(member.Cluster), s.StatefulSetOf(pod)
	addresses := addressesOf(s.Objects, set, found.Setup, found.Identities)
	switch {
	case !workload.LeavesItsMachine(s, request, member) || !addresses.HasOutsideListener():
		return nil
	case found.Setup.Err != nil:
		return unreadSetup(found)
	}
	return unconfirmed(set, member.Pod, addresses.CheckMove(member.Pod), described{set}.WantedPods()...)
}

// PodsToCompare names further brokers to ask, so that the pattern of their outside addresses shows: three of each StatefulSet, if any has one.
func PodsToCompare(o inventory.Objects, found *observed.DiscoveredCluster) []string {
	const enough = 3
	var pods []string
	outside := false
	for _, set := range observed.BrokerStatefulSets(o, found) {
		outside = outside || addressesOf(o, set, observed.Setup{}, found.Identities).HasOutsideListener()
		names := described{set}.WantedPods()
		pods = append(pods, names[:min(enough, len(names))]...)
	}
	return slices.DeleteFunc(pods, func(name string) bool {
		_, asked := found.Identities[name]
		return asked || !outside
	})
}
