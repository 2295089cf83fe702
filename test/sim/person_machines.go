package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/timeline"
)

// This file has what the simulated person does to machines and their nodes.

// upgradeMachine upgrades a machine by hand, as the provider "external" requires.
func (p *person) upgradeMachine(name string) {
	p.upgradedNodes = append(p.upgradedNodes, name)
	node, action := p.kube.Node(name), "reboots"
	if !p.Request.DiskSurvives && node != nil && node.Spec.Unschedulable {
		action = timeline.Pick(p.random.For("upgrade a machine"), "reboots", "reimages", "replaces")
	}
	if name == p.deadNode {
		action = "replaces"
	}
	p.recordAction("%s machine %s", action, name)
	if node != nil && node.Spec.Unschedulable && name != p.deadNode {
		p.checkMachineShutdown(name, action != "reboots", time.Now().Add(-10*time.Second))
	} else {
		p.checker.RecordFault(time.Now(), p.snapshot(), p.podsOn(name)...)
	}
	if action == "replaces" {
		p.replaceMachine(name)
	} else {
		p.kube.Reboot(name, kubernetes.RebootOptions{Duration: 20 * time.Second, Version: NewVersion, WipesDisks: action == "reimages"})
	}
}

func (p *person) replaceMachine(name string) {
	p.addMachine(p.kube.Machine(name).Zone)
	p.kube.Destroy(name)
	// A dead machine is not subtracted, which allows Decant one extra machine. Decant cannot know that the person has
	// replaced the dead machine, and may add a second replacement.
	p.kube.DeleteNode(name)
	if name != p.deadNode {
		p.netMachinesAdded--
		p.netAddedByZone[p.kube.Machine(name).Zone]--
	}
}

func (p *person) addMachine(zone string) {
	p.netMachinesAdded, p.machinesAdded = p.netMachinesAdded+1, p.machinesAdded+1
	p.netAddedByZone[zone]++
	// The machine's name appears in the subjects of requests, which seed random streams. Rewording the name therefore
	// changes what each seed does.
	p.kube.AddMachine(kubernetes.MachineSpec{
		Name: fmt.Sprint("bought-", p.machinesAdded), Zone: zone, Labels: map[string]string{"pool": "new", "role": "broker"},
		Version: NewVersion, BootsIn: 20 * time.Second,
	})
}

// replaceDeadMachine replaces the dead machine once no PVC is bound to it, unless Decant has already replaced it.
func (p *person) replaceDeadMachine() bool {
	hasPVCs := slices.ContainsFunc(p.snapshot().PVCs, func(pvc check.PVC) bool { return pvc.Node == p.deadNode && !pvc.Deleted })
	if p.deadNode == "" || hasPVCs || p.kube.Node(p.deadNode) == nil || p.kube.Machine(p.deadNode).Power() == kubernetes.On ||
		time.Since(p.lastEventAt) < 3*time.Minute {
		return false
	}
	p.replaceMachine(p.deadNode)
	return p.recordAction("replaces the dead machine %s", p.deadNode)
}

// uncordonForPendingPod lifts one of the person's own cordons if some pod cannot be scheduled.
func (p *person) uncordonForPendingPod() bool {
	for _, pod := range p.kube.Pods() {
		if pod.Spec.NodeName == "" && len(p.cordonedNodes) > 0 {
			name := p.cordonedNodes[0]
			p.cordonedNodes, p.hasUncordoned = p.cordonedNodes[1:], true
			p.makeOwnChange(func() { p.kube.Cordon(name, false) })
			return p.recordAction("uncordons %s, because pod %s has no node", name, pod.Name)
		}
	}
	return false
}

// watchDeadPods notes where the brokers of the dead node first run again.
func (p *person) watchDeadPods() {
	for name, zone := range p.zonesOfDeadPods {
		if pod := p.kube.Pod(namespace, name); pod != nil && pod.Spec.NodeName != "" && pod.Spec.NodeName != p.deadNode {
			p.rebuiltInOtherZone = p.rebuiltInOtherZone || p.kube.Machine(pod.Spec.NodeName).Zone != zone
			delete(p.zonesOfDeadPods, name)
		}
	}
}
