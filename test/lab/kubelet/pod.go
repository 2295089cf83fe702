package kubelet

import (
	"context"
	"errors"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	restartDelay = time.Second
	probeTimeout = 5 * time.Second
	// readyProbeInterval is the time between probes of a ready pod. A pod that is not ready is probed on every pass.
	readyProbeInterval = time.Second
)

// podWorker runs one pod, identified by its UID, from when it is bound to the node until it is deleted.
type podWorker struct {
	kubelet *Kubelet
	log     *slog.Logger
	pod     *corev1.Pod // as last seen
	latest  func() (pod *corev1.Pod, exists bool)

	container Container // nil while nothing runs; the current init container while the pod is initializing
	state     podState
	nextStart time.Time
	nextProbe time.Time
}

func newPodWorker(k *Kubelet, pod *corev1.Pod) *podWorker {
	w := &podWorker{kubelet: k, log: k.Log.With("pod", pod.Name), pod: pod}
	w.latest = func() (*corev1.Pod, bool) {
		latest, err := k.Cache.pods.Pods(pod.Namespace).Get(pod.Name)
		return latest, err == nil && latest.UID == pod.UID
	}
	w.state = podState{hostIP: k.Network.NodeIP(k.machine.Name), podIP: k.Network.PodIP(pod.Namespace, pod.Name)}
	if pod.Status.Phase == corev1.PodRunning && len(pod.Status.ContainerStatuses) > 0 {
		w.state.starts = pod.Status.ContainerStatuses[0].RestartCount + 1 // the pod was running before this boot
		// This is how containerd describes a container that it finds dead after a boot.
		w.endPodUnlessRestarting(Exited{ExitCode: 255, Reason: "Unknown"})
	}
	return w
}

func (w *podWorker) run(ctx context.Context, changed notifier) {
	defer w.kill()
	for ctx.Err() == nil {
		pod, exists := w.latest()
		if !exists {
			w.kill()
			w.erasePodFolder()
			return
		}
		w.pod = pod
		var nextPass <-chan time.Time
		if stable := w.sync(ctx); !stable {
			nextPass = time.After(syncInterval)
		}
		select {
		case <-nextPass:
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// sync makes one pass over the pod, in which it starts, probes or stops the containers and updates the pod's status. It
// returns true if the pod is stable, which means that no further pass is needed until the Pod object changes.
func (w *podWorker) sync(ctx context.Context) (stable bool) {
	if w.pod.DeletionTimestamp != nil {
		return w.terminate(ctx)
	}
	if w.state.finalExit == nil {
		w.keepRunning(ctx)
	}
	_, idle := w.container.(Idle)
	return w.updateStatus(ctx) && (w.state.finalExit != nil || idle && w.state.ready)
}

// endPodUnlessRestarting records that the pod has ended permanently, unless its restart policy restarts a container
// that exited in this way.
func (w *podWorker) endPodUnlessRestarting(exit Exited) {
	if policy := w.pod.Spec.RestartPolicy; policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure && exit.ExitCode == 0 {
		w.markEnded(exit)
	}
}

func (w *podWorker) markEnded(exit Exited) {
	exit.FinishedAt = metav1.Now().Rfc3339Copy()
	w.state.finalExit = (*corev1.ContainerStateTerminated)(&exit)
}

func (w *podWorker) keepRunning(ctx context.Context) {
	if w.container == nil {
		if time.Now().After(w.nextStart) && !w.kubelet.StartBlocker.IsBlocked(w.pod.Name) {
			w.start(ctx)
		}
		return
	}
	select {
	case <-w.container.Done():
		exit := ExitOf(w.container)
		w.kill()
		if w.isInitializing() && exit.ExitCode == 0 {
			w.state.finishInit()
			w.start(ctx)
			return
		}
		w.log.Warn("container ended by itself")
		w.endPodUnlessRestarting(exit)
		if w.state.finalExit == nil {
			w.state.lastExit = (*corev1.ContainerStateTerminated)(&exit)
		}
		w.state.waiting = corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}
		w.nextStart = time.Now().Add(restartDelay)
	default:
		if !w.isInitializing() {
			w.probe(ctx)
		}
	}
}

// isInitializing is true until every init container has succeeded. As in Kubernetes, init containers run again only
// after a reboot. A container that restarts after a crash therefore finds the files that the init containers wrote
// before its first start.
func (w *podWorker) isInitializing() bool {
	return w.state.initsSucceeded < len(w.pod.Spec.InitContainers)
}

// startNext starts the next init container that has something to run. If none is left, it starts the pod's containers.
func (w *podWorker) startNext(ctx context.Context, sandbox Sandbox) (Container, error) {
	for w.isInitializing() {
		container, err := w.kubelet.InitRuntime(ctx, sandbox, w.pod.Spec.InitContainers[w.state.initsSucceeded])
		if exit, ended := container.(Exited); err != nil || !ended || exit.ExitCode != 0 {
			return container, err
		}
		w.state.finishInit()
	}
	return w.kubelet.Runtime(ctx, sandbox)
}

func (w *podWorker) start(ctx context.Context) {
	folders, err := w.kubelet.Disks.Mount(ctx, w.pod)
	if err != nil {
		w.state.waiting = corev1.ContainerStateWaiting{Reason: "ContainerCreating", Message: err.Error()}
		return
	}
	container, err := w.startNext(ctx, Sandbox{
		Pod: w.pod, Zone: w.kubelet.machine.Labels[corev1.LabelTopologyZone], IP: w.state.podIP, HostIP: w.state.hostIP,
		Volumes: folders, Folder: w.kubelet.Disks.PodFolder(w.pod), LogFile: w.kubelet.logPath(w.pod),
	})
	if err != nil {
		w.log.Warn("container did not start", "error", err)
		waiting := corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: err.Error()}
		if createErr, ok := errors.AsType[CreateError](err); ok {
			waiting.Reason = createErr.Reason
			if waiting != w.state.waiting {
				w.recordWarningEvent(ctx, waiting.Message)
			}
		}
		w.state.waiting = waiting
		w.nextStart = time.Now().Add(restartDelay)
		return
	}
	w.log.Info("container started")
	w.container = container
	w.state.runningSince = metav1.Now().Rfc3339Copy()
	if w.isInitializing() {
		w.state.initStarts++
		return
	}
	w.state.starts++
	switch container.(type) {
	case Idle:
		w.probe(ctx) // probing now saves one status update, which matters in a large lab
	case Program:
		w.kubelet.programs.Store(w.pod.UID, container)
		w.kubelet.ensureServer(ctx)
	}
}

// recordWarningEvent records an Event, because `kubectl describe` does not show the message of a waiting container.
func (w *podWorker) recordWarningEvent(ctx context.Context, message string) {
	_, err := w.kubelet.Client.CoreV1().Events(w.pod.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: w.pod.Name + "."},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: w.pod.Namespace, Name: w.pod.Name, UID: w.pod.UID},
		Type:           corev1.EventTypeWarning, Reason: "Failed", Message: message,
		Source: corev1.EventSource{Component: "kubelet"}, FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	}, metav1.CreateOptions{})
	w.logUnexpected(ctx, err)
}

func (w *podWorker) probe(ctx context.Context) {
	if w.state.ready && time.Now().Before(w.nextProbe) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	w.state.ready = w.container.Ready(ctx)
	w.nextProbe = time.Now().Add(readyProbeInterval)
}

// terminate stops the container within its grace period and completes the deletion.
func (w *podWorker) terminate(ctx context.Context) (done bool) {
	if w.container != nil {
		grace, cancel := context.WithDeadline(ctx, w.pod.DeletionTimestamp.Time)
		defer cancel()
		// A forced deletion cuts the grace period short.
		go wait.UntilWithContext(grace, func(context.Context) {
			if _, exists := w.latest(); !exists {
				cancel()
			}
		}, syncInterval)
		w.container.Stop(grace)
		w.kill()
		w.log.Info("container stopped")
	}
	if ctx.Err() != nil {
		return false
	}
	// A pod with a finalizer outlives its deletion. Its status must show that it has ended, or its Job would wait
	// forever.
	if len(w.pod.Finalizers) > 0 && !isFinished(w.pod) {
		if w.state.finalExit == nil {
			w.markEnded(Exited{ExitCode: 143, Reason: "Error"})
		}
		if !w.updateStatus(ctx) {
			return false
		}
	}
	w.erasePodFolder()
	options := metav1.NewPreconditionDeleteOptions(string(w.pod.UID))
	options.GracePeriodSeconds = new(int64(0))
	err := w.kubelet.Client.CoreV1().Pods(w.pod.Namespace).Delete(ctx, w.pod.Name, *options)
	w.logUnexpected(ctx, err)
	return err == nil
}

func (w *podWorker) kill() {
	if w.container != nil {
		w.container.Kill()
		w.kubelet.programs.Delete(w.pod.UID)
	}
	w.container, w.state.runningSince, w.state.ready = nil, metav1.Time{}, false
}

func (w *podWorker) erasePodFolder() {
	if err := w.kubelet.Disks.ErasePodFolder(w.pod); err != nil {
		w.log.Warn("cannot erase emptyDir volumes", "error", err)
	}
}

func (w *podWorker) updateStatus(ctx context.Context) (done bool) {
	status := w.state.status(w.pod)
	if equality.Semantic.DeepEqual(status, w.pod.Status) {
		return true
	}
	pod := w.pod.DeepCopy()
	pod.Status = status
	_, err := w.kubelet.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	w.logUnexpected(ctx, err)
	return err == nil
}

// logUnexpected logs an error. It ignores Conflict and NotFound errors, because they come from a stale cache, and the
// next pass reads the pod again.
func (w *podWorker) logUnexpected(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		w.log.Warn("cannot update the pod", "error", err)
	}
}
