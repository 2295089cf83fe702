package lab

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/redpanda"
)

// JobFailureMessage is the termination message of a pod whose command is ["lab", "fail"].
const JobFailureMessage = "the patch could not be installed"

// startSimulatedCommand simulates the container of a pod that is neither a broker nor a voter. The container idles,
// unless its command is among those that are handled below.
func (l *Lab) startSimulatedCommand(ctx context.Context, pod *corev1.Pod) kubelet.Container {
	command := strings.Join(pod.Spec.Containers[0].Command, " ")
	if strings.HasPrefix(command, redpanda.ConfigurationCommand) {
		return kubelet.Completed
	}
	switch command {
	case "lab succeed":
		return kubelet.Completed
	case "lab fail":
		return kubelet.Exited{ExitCode: 1, Reason: "Error", Message: JobFailureMessage}
	case "lab reboot":
		containerCtx, kill := context.WithCancel(ctx)
		go l.rebootNodeOf(containerCtx, pod)
		return rebootContainer{kill: kill}
	}
	return kubelet.NewIdle(l.options.PodStartTime, l.options.PodStopTime)
}

// rebootNodeOf reboots the machine of a pod whose command is ["lab", "reboot"]. It first waits until the API server
// shows the pod as running, because otherwise the kubelet would start the pod again after the reboot.
func (l *Lab) rebootNodeOf(containerCtx context.Context, pod *corev1.Pod) {
	pods := l.informers.Core().V1().Pods().Lister().Pods(pod.Namespace)
	err := await(containerCtx, func() error {
		latest, err := pods.Get(pod.Name)
		if err != nil {
			return err
		}
		return checkReady(latest)
	})
	if err != nil {
		return // the pod was stopped first
	}
	if err := l.Cloud.Reboot(context.WithoutCancel(containerCtx), pod.Spec.NodeName); err != nil {
		l.log.Warn("cannot reboot", "node", pod.Spec.NodeName, "error", err)
	}
}

// rebootContainer runs until the reboot that it requested kills it.
type rebootContainer struct {
	kubelet.Idle
	kill func()
}

func (r rebootContainer) Kill() { r.kill() }
