package kubelet

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podState is what the kubelet knows about a pod. The lab runs all of a pod's regular containers as one Container, so
// they share one state.
type podState struct {
	hostIP, podIP  string
	initsSucceeded int   // the number of init containers that have succeeded
	initStarts     int32 // how often the current init container has started
	starts         int32
	runningSince   metav1.Time // zero while no container runs
	ready          bool
	waiting        corev1.ContainerStateWaiting
	lastExit       *corev1.ContainerStateTerminated
	finalExit      *corev1.ContainerStateTerminated // set once the pod will not run again
}

func (s *podState) finishInit() {
	s.initsSucceeded++
	s.initStarts, s.lastExit, s.waiting = 0, nil, corev1.ContainerStateWaiting{}
}

// status returns a copy of the pod's status, updated from this state.
func (s podState) status(pod *corev1.Pod) corev1.PodStatus {
	status := *pod.Status.DeepCopy()
	status.HostIP, status.HostIPs = s.hostIP, []corev1.HostIP{{IP: s.hostIP}}
	status.StartTime = cmp.Or(status.StartTime, new(metav1.Now()))
	if s.starts > 0 {
		status.Phase = corev1.PodRunning
	}
	if s.starts > 0 || s.initStarts > 0 || s.initsSucceeded > 0 {
		status.PodIP, status.PodIPs = s.podIP, []corev1.PodIP{{IP: s.podIP}}
	}
	initializing := s.initsSucceeded < len(pod.Spec.InitContainers)
	setCondition(&status, corev1.PodInitialized, !initializing || s.starts > 0)
	setCondition(&status, corev1.ContainersReady, s.ready)
	setCondition(&status, corev1.PodReady, s.ready)

	running := !s.runningSince.IsZero()
	state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: s.runningSince}}
	if !running {
		s.waiting.Reason = cmp.Or(s.waiting.Reason, "ContainerCreating")
		state = corev1.ContainerState{Waiting: &s.waiting}
	}
	if s.finalExit != nil {
		state, status.Phase = corev1.ContainerState{Terminated: s.finalExit}, corev1.PodFailed
		if s.finalExit.ExitCode == 0 {
			status.Phase = corev1.PodSucceeded
		}
	}
	current := corev1.ContainerStatus{State: state, LastTerminationState: corev1.ContainerState{Terminated: s.lastExit}, Started: &running, Ready: s.ready}
	notStarted := corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "PodInitializing"}}, Started: new(false)}

	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for i, container := range pod.Spec.InitContainers {
		shown, starts := notStarted, int32(0)
		switch {
		case i == s.initsSucceeded:
			shown, starts = current, s.initStarts
		case i < s.initsSucceeded && container.RestartPolicy != nil && s.finalExit == nil: // a sidecar, which goes on running
			shown = corev1.ContainerStatus{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}, Started: new(true), Ready: true}
		case i < s.initsSucceeded:
			shown = corev1.ContainerStatus{
				State: corev1.ContainerState{Terminated: new(corev1.ContainerStateTerminated(Completed))}, Started: new(false),
				Ready: true,
			}
		}
		status.InitContainerStatuses = append(status.InitContainerStatuses, statusOf(container, shown, starts))
	}
	if initializing {
		current = notStarted
	}
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, statusOf(container, current, s.starts))
	}
	return status
}

func statusOf(container corev1.Container, status corev1.ContainerStatus, starts int32) corev1.ContainerStatus {
	status.Name, status.Image, status.RestartCount = container.Name, container.Image, max(0, starts-1)
	return status
}

func setCondition(status *corev1.PodStatus, kind corev1.PodConditionType, isTrue bool) {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if isTrue {
		condition.Status = corev1.ConditionTrue
	}
	i := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if i < 0 {
		status.Conditions = append(status.Conditions, condition)
	} else if status.Conditions[i].Status != condition.Status {
		status.Conditions[i] = condition
	}
}
