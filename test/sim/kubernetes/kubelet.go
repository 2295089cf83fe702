package kubernetes

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/test/sim/wire"
)

// forcedPodGracePeriod is how long a kubelet lets a process run after its pod has been force-deleted.
const forcedPodGracePeriod = 2 * time.Second

// container is the running process of a pod.
type container struct {
	pod     *corev1.Pod
	process wire.Process
	disk    *disk
	// ready is the result of the kubelet's last probe. killAt is set once the kubelet has begun to stop the process.
	ready  bool
	killAt time.Time
}

// noopProcess runs in a pod whose program is not simulated.
type noopProcess struct{}

func (noopProcess) Ready() bool  { return true }
func (noopProcess) Stop() bool   { return true }
func (noopProcess) Kill()        {}
func (noopProcess) Isolate(bool) {}

func (m *Machine) container(pod types.UID) *container {
	if at := slices.IndexFunc(m.containers, func(running *container) bool { return running.pod.UID == pod }); at >= 0 {
		return m.containers[at]
	}
	return nil
}

func (m *Machine) removeContainer(ended *container) {
	m.containers = slices.DeleteFunc(slices.Clone(m.containers), func(running *container) bool { return running == ended })
}

// needsSync reports whether the kubelet has a process to stop or a change of readiness to report.
func (m *Machine) needsSync() bool {
	return m.isReporting() && slices.ContainsFunc(m.containers, func(running *container) bool {
		return !running.killAt.IsZero() || running.process.Ready() != running.ready
	})
}

// storedPod returns the stored pod with the same name and UID, or nil.
func (c *Cluster) storedPod(pod *corev1.Pod) *corev1.Pod {
	if stored := c.pods.get(pod.Namespace, pod.Name); stored != nil && stored.UID == pod.UID {
		return stored
	}
	return nil
}

func (c *Cluster) runKubelets() {
	for _, machine := range c.machines {
		if power := machine.Power(); (power == Starting || power == Rebooting) && c.reachedOrSetTimer(machine.bootsAt) {
			c.boot(machine)
		}
		if !machine.isReporting() {
			continue
		}
		c.reportNode(machine)
		for _, pod := range c.pods.rows {
			if pod.Spec.NodeName == machine.Name {
				c.syncPod(machine, pod)
			}
		}
		for _, running := range machine.containers {
			if c.storedPod(running.pod) == nil {
				c.stopContainer(machine, running, time.Now().Add(forcedPodGracePeriod))
			}
		}
	}
}

// reportNode creates or updates the machine's Node. A kubelet registers only once per boot, so a Node that is deleted
// while its kubelet runs is not recreated. If a Node with the machine's name already exists, the kubelet takes it over.
func (c *Cluster) reportNode(machine *Machine) {
	node, isRegistering := c.Node(machine.Name), !machine.registered
	machine.registered = true
	switch {
	case node == nil && isRegistering:
		node = nodeOf(machine)
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
		setReadiness(node, corev1.ConditionFalse, "KubeletNotReady")
		c.nodes.put(node)
	case node != nil && (isRegistering || !NodeReady(node)):
		c.nodes.edit(node, func(node *corev1.Node) {
			node.Status.NodeInfo = nodeOf(machine).Status.NodeInfo
			setReadiness(node, corev1.ConditionTrue, "KubeletReady")
		})
	}
}

func nodeOf(machine *Machine) *corev1.Node {
	labels := map[string]string{}
	maps.Copy(labels, machine.Labels)
	labels[corev1.LabelHostname] = machine.Name
	if machine.Zone != "" {
		labels[corev1.LabelTopologyZone] = machine.Zone
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: machine.Name, Labels: labels},
		Spec:       corev1.NodeSpec{ProviderID: machine.ProviderID},
		Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: machine.BootID, KubeletVersion: machine.Version}},
	}
}

func (c *Cluster) syncPod(machine *Machine, pod *corev1.Pod) {
	running := machine.container(pod.UID)
	switch {
	case pod.DeletionTimestamp != nil &&
		(running == nil || c.stopContainer(machine, running, time.Now().Add(time.Duration(*pod.DeletionGracePeriodSeconds)*time.Second))):
		c.pods.remove(pod)
	case running != nil:
		running.ready = running.process.Ready()
		if running.ready != PodReady(pod) {
			c.pods.edit(pod, func(pod *corev1.Pod) { setReady(pod, running.ready) })
		}
	case pod.Status.StartTime == nil:
		c.pods.edit(pod, func(pod *corev1.Pod) {
			creating := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}}
			pod.Status.StartTime, pod.Status.ContainerStatuses = new(now()), []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: creating}}
			setReady(pod, false)
		})
	default:
		c.startContainer(machine, pod)
	}
}

// startContainer starts a pod's process. It does nothing while another process has the pod's disk mounted, on this
// machine or on an unreachable one.
func (c *Cluster) startContainer(machine *Machine, pod *corev1.Pod) {
	d := c.diskOf(pod)
	if d != nil && c.isMounted(d) {
		return
	}
	if volumes := pod.Spec.Volumes; d == nil && len(volumes) > 0 && volumes[0].EmptyDir != nil {
		d = &disk{Disk: wire.Disk{Name: emptyDirName(pod), Node: machine.Name, Bytes: volumes[0].EmptyDir.SizeLimit.Value()}, pod: pod}
		c.disks = append(c.disks, d)
	}
	pod = c.pods.edit(pod, func(pod *corev1.Pod) {
		status := &pod.Status.ContainerStatuses[0]
		if pod.Status.Phase == corev1.PodRunning {
			status.RestartCount++
		}
		if status.ContainerID != machine.BootID { // only a reboot replaces the pod's sandbox, and with it the IP address
			c.serial++
			pod.Status.PodIP = fmt.Sprintf("10.%d.%d.%d", byte(c.serial>>16), byte(c.serial>>8), byte(c.serial))
		}
		pod.Status.Phase, status.ContainerID, status.State = corev1.PodRunning, machine.BootID, corev1.ContainerState{
			Running: &corev1.ContainerStateRunning{StartedAt: now()},
		}
		setReady(pod, false)
	})
	running := &container{pod: pod, process: noopProcess{}, disk: d}
	if c.runtime != nil {
		if process := c.runtime(pod, machine.Zone, c.DiskOf(pod)); process != nil {
			running.process = process
		}
	}
	machine.containers = append(machine.containers, running)
}

// stopContainer asks a process to end, and reports whether it has ended. It kills the process once the deadline of this
// or any earlier call has passed.
func (c *Cluster) stopContainer(machine *Machine, running *container, deadline time.Time) (ended bool) {
	if running.killAt.IsZero() || deadline.Before(running.killAt) {
		running.killAt = deadline
	}
	if !running.process.Stop() {
		if time.Now().Before(running.killAt) {
			return false
		}
		running.process.Kill()
	}
	machine.removeContainer(running)
	c.changed = true
	return true
}

func setReady(pod *corev1.Pod, ready bool) {
	status := corev1.ConditionFalse
	pod.Status.ContainerStatuses[0].Ready = ready
	if ready {
		status = corev1.ConditionTrue
	}
	setCondition(pod, corev1.PodCondition{Type: corev1.PodReady, Status: status})
}
