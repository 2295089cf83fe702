package check

import "slices"

// checkSharedMachines checks that no two brokers with local disks run on one machine, which is never the case at the
// start of a scenario. Brokers with network disks are exempt, because a fault can get their pods rescheduled onto any
// node.
func (c *Checker) checkSharedMachines(w World) {
	pods := map[string]string{}
	for _, pvc := range w.PVCs {
		pod, _ := w.pod(pvc.Pod)
		if _, isBroker := brokerOrdinal(pvc.Pod); !isBroker || pvc.Node == "" || pvc.Node != pod.Node || pvc.Deleted {
			continue
		}
		if other, taken := pods[pvc.Node]; taken && other != pvc.Pod && !slices.Contains(c.reportedSharedMachines, pvc.Node) {
			c.reportedSharedMachines = append(c.reportedSharedMachines, pvc.Node)
			c.addViolation(ClientsComeFirst, "the brokers of %s and %s have come to share machine %s", other, pvc.Pod, pvc.Node)
		}
		pods[pvc.Node] = pvc.Pod
	}
}
