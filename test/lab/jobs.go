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

// startCommand stands in for a pod that belongs to no system. Unless it has one of the lab's commands, it idles.
func (l *Lab) startCommand(ctx context.Context, pod *corev1.Pod) kubelet.Container {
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
		alive, kill := context.WithCancel(ctx)
		go l.rebootNodeOf(alive, pod)
		return rebootContainer{kill: kill}
	}
	return kubelet.NewIdle(l.options.PodStartTime, l.options.PodStopTime)
}

// rebootNodeOf waits until the pod is known to run, or else the next boot would start it again.
func (l *Lab) rebootNodeOf(alive context.Context, pod *corev1.Pod) {
	pods := l.informers.Core().V1().Pods().Lister().Pods(pod.Namespace)
	err := await(alive, func() error {
		latest, err := pods.Get(pod.Name)
		if err != nil {
			return err
		}
		return checkReady(latest)
	})
	if err != nil {
		return // the pod was stopped first
	}
	if err := l.Cloud.Reboot(context.WithoutCancel(alive), pod.Spec.NodeName); err != nil {
		l.log.Warn("cannot reboot", "node", pod.Spec.NodeName, "error", err)
	}
}

// rebootContainer runs until its own reboot kills it.
type rebootContainer struct {
	kubelet.Idle
	kill func()
}

func (r rebootContainer) Kill() { r.kill() }
