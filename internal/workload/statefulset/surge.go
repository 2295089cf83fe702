package statefulset

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/internal/workload/brokeronly"
	"github.com/decant/decant/internal/workload/configurator"
	"github.com/decant/decant/upgrade"
)

// surgeRolesAnnotation is set to "broker" by a person, on a StatefulSet whose pods are both brokers and controllers. It
// promises that any additional pod starts as a broker only.
const surgeRolesAnnotation = "decant/surge-roles"

// pickSurgeTemplate picks the StatefulSet that the surge brokers are modelled on, and reports whether its new pods
// would be brokers only. It prefers the StatefulSet of the broker to be emptied. If new pods of that StatefulSet would
// be voters, it prefers any broker-only StatefulSet of the cluster.
func pickSurgeTemplate(move workload.Move) (set *appsv1.StatefulSet, brokersOnly bool) {
	own := move.StatefulSet(move.Cluster.Ref.Namespace, move.Member.StatefulSet)
	for _, set := range append([]*appsv1.StatefulSet{own}, observed.StatefulSetsOf(move.Objects, move.Cluster)...) {
		lastPod := inventory.PodName(set, *set.Spec.Replicas-1)
		if set.Labels[model.CopyOfLabel] == "" && (move.Projected.VoterIn(lastPod) == nil || set.Annotations[surgeRolesAnnotation] == "broker") {
			return set, true
		}
	}
	return own, false
}

func (Kind) SurgeTemplate(move workload.Move) (inventory.Workload, *corev1.Pod) {
	modelPod := move.Pod(move.Cluster.Ref.Namespace, move.Member.Pod)
	set, _ := pickSurgeTemplate(move)
	if first := move.Pod(set.Namespace, inventory.PodName(set, 0)); set.Name != move.Member.StatefulSet && first != nil {
		modelPod = first
	}
	return setWorkload{set}, modelPod
}

// PlanSurge fills in surge: the StatefulSet to scale up, and what the new pods need. If the new pods would be voters,
// the surge scales up a broker-only copy of the StatefulSet instead.
func (Kind) PlanSurge(move workload.Move, surge *model.Surge) (inventory.Workload, []upgrade.Blocker) {
	template, brokersOnly := pickSurgeTemplate(move)
	set, setup := template, move.Cluster.PodSetup
	var blockers []upgrade.Blocker
	if !brokersOnly && setup.ReadErr == nil {
		copied, _, err := brokeronly.Copy(template, setup.ConfigMaps)
		if err != nil {
			blockers = append(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonVoter, Subject: inventory.NameOf(template),
				Message: "this StatefulSet's pods are both brokers and KRaft controllers, but a surge broker must be only a broker, " +
					"and Decant cannot make a broker-only copy of the StatefulSet: " + err.Error(),
				Fix: fmt.Sprintf("If additional pods would start with process.roles=broker, run `kubectl -n %s annotate statefulset %s %s=broker`. "+
					"Otherwise add a second StatefulSet of brokers to move to, or use disk: rebuild.",
					template.Namespace, template.Name, surgeRolesAnnotation),
			})
		} else {
			surge.CopyOf = template.Name
			set = cmp.Or(move.StatefulSet(copied.Namespace, copied.Name), copied)
			if set.Labels[model.CopyOfLabel] != template.Name {
				blockers = append(blockers, workload.NameTakenBlocker(setWorkload{set}))
			}
		}
	}
	surge.StatefulSet, surge.ReplicasBefore = set.Name, *set.Spec.Replicas
	surge.Pods = append(surge.Pods, podNames(set, surge.ReplicasBefore, int32(surge.Brokers))...)
	blockers = append(blockers, checkScaling(move.Objects, move.Request, set, move.Projected.Rules())...)
	if setup.ReadErr != nil {
		return setWorkload{set}, append(blockers, unreadableSetupBlockers(move.Cluster)...)
	}
	if scriptBlockers := planScript(move, surge, template); len(scriptBlockers) > 0 {
		return setWorkload{set}, append(blockers, scriptBlockers...)
	}
	return setWorkload{set}, append(blockers, planAddresses(move, surge, template)...)
}

// planScript sets surge.ScriptSecret if the Redpanda chart's start-up script needs entries for the surge's pods. It
// returns a blocker if Decant cannot add those entries.
func planScript(move workload.Move, surge *model.Surge, set *appsv1.StatefulSet) []upgrade.Blocker {
	secret := configurator.SecretOf(&set.Spec.Template.Spec)
	if secret == "" {
		return nil
	}
	script, lastPod := move.Cluster.PodSetup.Scripts[secret], surge.Pods[len(surge.Pods)-1]
	extended, err := configurator.Extend(script, int(inventory.OrdinalOf(lastPod))+1)
	blocker := upgrade.Blocker{Reason: upgrade.ReasonAddress, Subject: set.Namespace + "/" + secret}
	switch replicas := int(surge.ReplicasBefore) + surge.Brokers; {
	case errors.Is(err, configurator.ErrPerBrokerAddresses):
		blocker.Message = fmt.Sprintf("%v, and have none for the surge broker %s", err, lastPod)
		blocker.Fix = fmt.Sprintf("Add the broker through the chart: set statefulset.replicas to %d, and list %[1]d entries in "+
			"external.addresses and in each advertisedPorts that has more than one. "+
			"Once `rpk cluster info` lists %s at its address, the plan needs no surge broker.", replicas, lastPod)
	case err != nil:
		blocker.Message = fmt.Sprintf("Decant does not know the start-up script in this Secret, "+
			"so it cannot give the surge broker %s an address: %v", lastPod, err)
		blocker.Fix = fmt.Sprintf("Add the broker through the chart, by setting statefulset.replicas to %d. "+
			"The plan then needs no surge broker.", replicas)
	default:
		if extended != script {
			surge.ScriptSecret = secret
		}
		return nil
	}
	return []upgrade.Blocker{blocker}
}

// planAddresses sets surge.Services to the Services that the surge's pods need. It returns blockers if Services alone
// would not make the pods reachable.
func planAddresses(move workload.Move, surge *model.Surge, set *appsv1.StatefulSet) (blockers []upgrade.Blocker) {
	addresses := addressesOf(move.Objects, set, move.Cluster.PodSetup, move.Cluster.Identities)
	for _, name := range surge.Pods {
		services, problems := addresses.ServicesFor(podNamed(name))
		for _, service := range services {
			surge.Services = append(surge.Services, service.Name)
		}
		for _, problem := range problems {
			blockers = append(blockers, addressBlocker(set, name, problem))
		}
		if len(problems) == 0 {
			blockers = append(blockers, blockersUnlessConfirmed(set, name, addresses.CheckNewBroker(podNamed(name), services), surge.Pods)...)
		}
	}
	surge.Services = slices.Compact(surge.Services)
	return blockers
}

// checkScaling returns blockers if another controller would undo the scaling of the StatefulSet, or if scaling it down
// would delete a PVC too soon.
func checkScaling(o inventory.Objects, request upgrade.Request, set *appsv1.StatefulSet, rules observed.Rules) []upgrade.Blocker {
	blockers := conflicts.CheckReplicasOwner(o, request, set, "StatefulSet")
	if !rules.DecommissionRemovesBroker() && inventory.DeletesPVCsWhenScaled(set) {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonSurge, Subject: inventory.NameOf(set),
			Message: "Kubernetes would delete a broker's PVC when this StatefulSet is scaled down, before the stopped broker is proven empty",
			Fix:     "Set persistentVolumeClaimRetentionPolicy.whenScaled to Retain.",
		})
	}
	return blockers
}

func (Kind) CountSurge(s observed.Snapshot, cluster *observed.DiscoveredCluster) (brokers int) {
	for _, set := range observed.StatefulSetsOf(s.Objects, cluster) {
		if record, ours := kube.SurgeRecordOf(kube.Owner(s.Run), set); ours {
			brokers += max(0, int(record.Current-record.Before))
		}
	}
	return brokers
}
