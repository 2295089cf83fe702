package check

import "slices"

// checkSharedMachines looks for two brokers that run on one machine, on local disks. Each has a machine to itself when a scenario
// begins. A pod on a network disk is left out, since a fault can send it anywhere.
func (c *Checker) checkSharedMachines(w World) {
	pods := map[string]string{}
	for _, pvc := range w.PVCs {
		pod, _ := w.pod(pvc.Pod)
		if _, isBroker := brokerOrdinal(pvc.Pod); !isBroker || pvc.Node == "" || pvc.Node != pod.Node || pvc.Deleted {
			continue
		}
		if other, taken := pods[pvc.Node]; taken && other != pvc.Pod && !slices.Contains(c.sharedMachines, pvc.Node) {
			c.sharedMachines = append(c.sharedMachines, pvc.Node)
			c.addViolation(ClientsComeFirst, "the brokers of %s and %s have come to share machine %s", other, pvc.Pod, pvc.Node)
		}
		pods[pvc.Node] = pvc.Pod
	}
}
