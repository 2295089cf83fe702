package plan

import (
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/internal/workload/brokeronly"
	"github.com/decant/decant/internal/workload/configurator"
	"github.com/decant/decant/upgrade"
)

// surgeRoles is the annotation by which a StatefulSet of combined nodes says that its further pods are only brokers.
const surgeRoles = "decant/surge-roles"

// surgeSet picks the StatefulSet whose pods the surge brokers are like: the leaving broker's own, unless that would add a voter and another would not.
func (r surgePlanner) surgeSet() (set *appsv1.StatefulSet, brokersOnly bool) {
	own := r.s.StatefulSet(r.found.Ref.Namespace, r.first.StatefulSet)
	for _, set := range append([]*appsv1.StatefulSet{own}, observed.SetsOf(r.s.Objects, r.found)...) {
		last := inventory.PodName(set, *set.Spec.Replicas-1)
		if set.Labels[model.CopyOfLabel] == "" && (r.VoterIn(last) == nil || set.Annotations[surgeRoles] == "broker") {
			return set, true
		}
	}
	return own, false
}

// surgeModel is the workload that a surge's pods are like, and one such pod.
func (r surgePlanner) surgeModel() (inventory.Workload, *corev1.Pod) {
	template := r.s.Pod(r.found.Ref.Namespace, r.first.Pod)
	if r.first.StatefulSet == "" {
		return r.s.WorkloadOf(template), template
	}
	set, _ := r.surgeSet()
	if first := r.s.Pod(set.Namespace, inventory.PodName(set, 0)); set.Name != r.first.StatefulSet && first != nil {
		template = first
	}
	return inventory.StatefulSetWorkload(set), template
}

// inStatefulSet fills in which StatefulSet a surge raises, and what its pods need. It returns that StatefulSet, which may not exist yet.
func (r surgePlanner) inStatefulSet(surge *model.Surge) (inventory.Workload, []upgrade.Blocker) {
	template, brokersOnly := r.surgeSet()
	set, setup := template, r.found.Setup
	var blockers []upgrade.Blocker
	if !brokersOnly && setup.Err == nil {
		copied, _, err := brokeronly.Copy(template, setup.ConfigMaps)
		if err != nil {
			blockers = append(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonVoter, Subject: inventory.NameOf(template),
				Message: "its pods are both brokers and KRaft controllers, a surge broker must be only a broker, and Decant cannot make a broker-only copy of it: " + err.Error(),
				Fix:     "If further pods of it start with process.roles=broker, annotate it " + surgeRoles + "=broker. Otherwise add a second StatefulSet of brokers to move to, or use disk: rebuild.",
			})
		} else if set, surge.CopyOf = r.s.StatefulSet(copied.Namespace, copied.Name), template.Name; set == nil {
			set = copied
		} else if set.Labels[model.CopyOfLabel] != template.Name {
			blockers = append(blockers, nameIsTaken(inventory.StatefulSetWorkload(set)))
		}
	}
	surge.StatefulSet, surge.From = set.Name, *set.Spec.Replicas
	for i := range int32(surge.Brokers) {
		surge.Pods = append(surge.Pods, inventory.PodName(set, surge.From+i))
	}
	blockers = append(blockers, mayScale(r.s.Objects, r.request, set, r.Rules())...)
	if setup.Err != nil {
		return inventory.StatefulSetWorkload(set), append(blockers, unreadSetup(r.found)...)
	}
	if unknown := r.extendScript(surge, template); len(unknown) > 0 {
		return inventory.StatefulSetWorkload(set), append(blockers, unknown...)
	}
	return inventory.StatefulSetWorkload(set), append(blockers, r.addAddresses(surge, template)...)
}

func nameIsTaken(other fmt.Stringer) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonSurge, Subject: other.String(),
		Message: "Decant needs this name for its temporary brokers, and did not create this object", Fix: "Delete it, or give it another name.",
	}
}

// extendScript notes that the Redpanda chart's start-up script lacks the surge's pods, or blocks if it cannot be given them.
func (r surgePlanner) extendScript(surge *model.Surge, set *appsv1.StatefulSet) []upgrade.Blocker {
	secret := configurator.SecretOf(&set.Spec.Template.Spec)
	if secret == "" {
		return nil
	}
	script, last := r.found.Setup.Scripts[secret], surge.Pods[len(surge.Pods)-1]
	extended, err := configurator.Extend(script, int(inventory.OrdinalOf(last))+1)
	blocker := upgrade.Blocker{Reason: upgrade.ReasonAddress, Subject: set.Namespace + "/" + secret}
	switch replicas := int(surge.From) + surge.Brokers; {
	case errors.Is(err, configurator.ErrListed):
		blocker.Message = fmt.Sprintf("%v, and have none for the surge broker %s", err, last)
		blocker.Fix = fmt.Sprintf("Add the broker through the chart: set statefulset.replicas to %d, and give external.addresses, and any advertisedPorts that has several, %[1]d entries. "+
			"Once `rpk cluster info` lists %s at its address, the plan needs no surge broker.", replicas, last)
	case err != nil:
		blocker.Message = fmt.Sprintf("Decant does not know the start-up script in this Secret, so it cannot give the surge broker %s an address: %v", last, err)
		blocker.Fix = fmt.Sprintf("Add the broker through the chart, by setting statefulset.replicas to %d. The plan then needs no surge broker.", replicas)
	case extended != script:
		surge.ScriptSecret = secret
		fallthrough
	default:
		return nil
	}
	return []upgrade.Blocker{blocker}
}

// addAddresses notes the Services that the surge's pods need, and blocks on whatever else clients would lack.
func (r surgePlanner) addAddresses(surge *model.Surge, set *appsv1.StatefulSet) (blockers []upgrade.Blocker) {
	addresses := Addresses(r.s.Objects, set, r.found.Setup, r.found.Identities)
	for _, name := range surge.Pods {
		pod := address.Pod{Name: name, Ordinal: inventory.OrdinalOf(name)}
		services, gaps := addresses.ServicesFor(pod)
		for _, service := range services {
			surge.Services = append(surge.Services, service.Name)
		}
		for _, gap := range gaps {
			blockers = append(blockers, upgrade.Blocker{Reason: upgrade.ReasonAddress, Subject: set.Namespace + "/" + name, Message: gap.Message, Fix: gap.Fix})
		}
		if len(gaps) == 0 {
			blockers = append(blockers, unconfirmed(set, name, addresses.CheckNew(pod, services), surge.Pods...)...)
		}
	}
	surge.Services = slices.Compact(surge.Services)
	return blockers
}

// mayScale blocks a change of replicas that somebody would undo, or that would lose a disk too soon.
func mayScale(o inventory.Objects, request upgrade.Request, set *appsv1.StatefulSet, rules observed.Rules) []upgrade.Blocker {
	blockers := conflicts.CheckReplicasOwner(o, request, set, "StatefulSet")
	if !rules.DecommissionRemovesBroker() && inventory.DeletesClaimsWhenScaled(set) {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonSurge, Subject: inventory.NameOf(set),
			Message: "Kubernetes would delete a broker's claim on scaling down, before the stopped broker is proven empty",
			Fix:     "Set persistentVolumeClaimRetentionPolicy.whenScaled to Retain.",
		})
	}
	return blockers
}
