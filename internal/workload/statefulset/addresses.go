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

// addressesOf describes how clients reach the brokers of a StatefulSet. identities has, by pod name, the advertised
// listeners of the brokers that Decant has queried so far.
func addressesOf(o inventory.Objects, set *appsv1.StatefulSet, setup observed.PodSetup, identities map[string]observed.IdentityResult) address.Set {
	template := &set.Spec.Template.Spec
	addresses := address.Set{Services: setup.Services, SecretKeys: map[string][]string{}, Configuration: configurationOf(template, setup)}
	for _, secret := range mountedSecrets(template) {
		addresses.SecretKeys[secret] = setup.SecretKeys[secret]
	}
	for _, name := range (setWorkload{set}).WantedPods() {
		if pod := o.Pod(set.Namespace, name); pod != nil {
			addresses.Brokers = append(addresses.Brokers, address.Broker{
				Pod: podNamed(name), PodObject: pod, Node: o.Node(pod.Spec.NodeName), Advertised: identities[name].Identity.Advertised,
			})
		}
	}
	return addresses
}

func podNamed(name string) address.Pod {
	return address.Pod{Name: name, Ordinal: inventory.OrdinalOf(name)}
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

// configurationOf returns the text in which a pod's addresses could be hard-coded: its commands, variables and
// ConfigMaps. For a pod of the Redpanda chart, it returns only the start-up script.
func configurationOf(pod *corev1.PodSpec, setup observed.PodSetup) string {
	if script, hasScript := setup.Scripts[configurator.SecretOf(pod)]; hasScript {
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

func unreadableSetupBlockers(cluster *observed.DiscoveredCluster) []upgrade.Blocker {
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonAddress, Subject: cluster.Ref.String(),
		Message: fmt.Sprintf("cannot tell how clients reach the brokers: %v", cluster.PodSetup.ReadErr),
		Fix:     fmt.Sprintf("Grant Decant permission to list Services, and to read ConfigMaps and Secrets, in namespace %s.", cluster.Ref.Namespace),
	}}
}

func addressBlocker(set *appsv1.StatefulSet, pod string, problem address.Problem) upgrade.Blocker {
	return upgrade.Blocker{Reason: upgrade.ReasonAddress, Subject: set.Namespace + "/" + pod, Message: problem.Message, Fix: problem.Fix}
}

// blockersUnlessConfirmed turns the problems with a pod's addresses into blockers. If a person has listed the pod in
// address.ReachableAnnotation, it returns only the problems that prevent the pod from starting. The fix of any other
// problem suggests a command that adds all of podsToConfirm to that annotation.
func blockersUnlessConfirmed(set *appsv1.StatefulSet, pod string, problems []address.Problem, podsToConfirm []string) (blockers []upgrade.Blocker) {
	for _, problem := range problems {
		if !problem.PreventsStart {
			if address.IsConfirmed(set, pod) {
				continue
			}
			if configurator.SecretOf(&set.Spec.Template.Spec) != "" {
				problem.Fix += " With the chart's values external.type=LoadBalancer and external.externalDns.enabled=true, " +
					"external-dns maintains these DNS records."
			}
			problem.Fix += " When that is done, or if no client uses the listener, confirm it with `" +
				address.ConfirmCommand("statefulset", set, podsToConfirm...) + "`."
		}
		blockers = append(blockers, addressBlocker(set, pod, problem))
	}
	return blockers
}

// Check returns blockers if the address that outside clients use for the broker would stop working on another machine.
func (Kind) Check(s observed.Snapshot, request upgrade.Request, member model.Member, pod *corev1.Pod) []upgrade.Blocker {
	cluster, set := s.ClusterOf(member.Cluster), s.StatefulSetOf(pod)
	addresses := addressesOf(s.Objects, set, cluster.PodSetup, cluster.Identities)
	switch {
	case !workload.UpgradeCausesMachineChange(s, request, member) || !addresses.HasOutsideListener():
		return nil
	case cluster.PodSetup.ReadErr != nil:
		return unreadableSetupBlockers(cluster)
	}
	return blockersUnlessConfirmed(set, member.Pod, addresses.CheckMachineChange(member.Pod), setWorkload{set}.WantedPods())
}

// PodsToAskForListeners names the brokers that Decant must still ask for their listeners, in order to find the pattern
// of their outside addresses. Three pods of each StatefulSet are enough for that. The list is empty unless a broker
// that was already asked has a listener for outside clients.
func PodsToAskForListeners(o inventory.Objects, cluster *observed.DiscoveredCluster) []string {
	const podsPerSet = 3
	var pods []string
	hasOutsideListener := false
	for _, set := range observed.BrokerStatefulSets(o, cluster) {
		hasOutsideListener = hasOutsideListener || addressesOf(o, set, observed.PodSetup{}, cluster.Identities).HasOutsideListener()
		names := setWorkload{set}.WantedPods()
		pods = append(pods, names[:min(podsPerSet, len(names))]...)
	}
	return slices.DeleteFunc(pods, func(name string) bool {
		_, asked := cluster.Identities[name]
		return asked || !hasOutsideListener
	})
}
