package lab

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/statefulset"
)

// decantImage is the name of the image, in any registry and with any tag, whose pods run Options.Decant.
const decantImage = "decant"

// system is one broker cluster or ZooKeeper ensemble of the lab.
type system struct {
	namespace string
	sets      []string // the names of its StatefulSets or StrimziPodSets; empty if images is set
	// images are the fake images of an installation. A pod that runs one of them belongs to the system, whichever set
	// the pod is in.
	images image.Fakes
	// startOperator creates the installation's custom resources and starts its fake operator. It may be nil.
	startOperator func(context.Context) error
	// operatorPodCount is the number of pods that the operator creates at the start.
	operatorPodCount int
	objects          []runtime.Object
	startPod         kubelet.Runtime             // nil if images is set
	seed             func(context.Context) error // creates the initial data once the pods are ready; may be nil
	observer         audit.Observer
	traffic          *audit.Traffic      // nil if the system stores no records
	outsideClient    audit.OutsideClient // nil if no outside addresses are in use
	quorum           *audit.Quorum       // nil if no voters run as real processes in pods

	auditor *audit.Auditor
}

// operator is a fake Kubernetes operator.
type operator interface {
	Install(context.Context) error
	Run(context.Context)
}

func (l *Lab) runOperator(ctx context.Context, o operator) error {
	if err := o.Install(ctx); err != nil {
		return err
	}
	l.runInBackground(o.Run)
	return nil
}

func (l *Lab) startSystems(ctx context.Context) error {
	if shape, chosen := shapes[l.options.Shape]; chosen {
		return shape.start(l, ctx)
	}
	if l.options.ZooKeeper {
		if err := l.startZooKeeper(); err != nil {
			return err
		}
	}
	switch l.options.System {
	case Kafka:
		return l.startKafka(ctx)
	case Redpanda:
		return l.startRedpanda()
	}
	return nil
}

// startPod is the container runtime of every kubelet. Only Decant's pods, brokers and voters run a program.
func (l *Lab) startPod(ctx context.Context, sandbox kubelet.Sandbox) (kubelet.Container, error) {
	pod := sandbox.Pod
	if l.options.Decant != "" && image.Name(pod) == decantImage {
		return image.Image{Program: l.options.Decant, Client: l.Client, APIServer: l.RESTConfig}.Start(ctx, sandbox)
	}
	s := l.systemOf(pod)
	if s == nil {
		return l.startCommand(ctx, pod), nil
	}
	disk, err := l.dataDisk(ctx, sandbox)
	if err != nil {
		return nil, err
	}
	s.auditor.BeforePodStart(disk)
	start := s.startPod
	if start == nil {
		start = l.imageRuntime(s).Start
	}
	container, err := start(ctx, sandbox)
	if _, ended := container.(kubelet.Exited); err != nil || ended {
		return container, err
	}
	s.auditor.PodStarted(pod.Name, pod.Spec.NodeName)
	return memberContainer{container, s.auditor, pod.Name}, nil
}

// startInit runs an init container of a broker or voter. The init containers of other pods succeed at once.
func (l *Lab) startInit(ctx context.Context, sandbox kubelet.Sandbox, spec corev1.Container) (kubelet.Container, error) {
	if s := l.systemOf(sandbox.Pod); s != nil {
		return l.imageRuntime(s).StartInit(ctx, sandbox, spec)
	}
	return kubelet.Completed, nil
}

func (l *Lab) imageRuntime(s *system) image.Runtime {
	return image.Runtime{Fakes: s.images, Client: l.Client, APIServer: l.RESTConfig, ToolsDir: l.tools.Bin()}
}

// systemOf returns the system that a pod belongs to, or nil if the pod is neither a broker nor a voter.
func (l *Lab) systemOf(pod *corev1.Pod) *system {
	set := setOf(pod)
	for _, s := range l.systems {
		if s.namespace == pod.Namespace && set != "" && (slices.Contains(s.sets, set) || s.images.ServerIndex(pod) >= 0) {
			return s
		}
	}
	return nil
}

// dataDisk describes a pod's data volumes for the auditor.
func (l *Lab) dataDisk(ctx context.Context, sandbox kubelet.Sandbox) (audit.Disk, error) {
	var disks []audit.Disk
	for _, volume := range statefulset.DataVolumes(sandbox.Pod) {
		disk := audit.Disk{Pod: sandbox.Pod.Name, Node: sandbox.Pod.Spec.NodeName, Folder: sandbox.Volumes[volume.Name]}
		if source := volume.PersistentVolumeClaim; source != nil {
			pvc, err := l.Client.CoreV1().PersistentVolumeClaims(sandbox.Pod.Namespace).Get(ctx, source.ClaimName, metav1.GetOptions{})
			if err != nil {
				return audit.Disk{}, err
			}
			disk.PVC, disk.PVCUID = pvc.Name, pvc.UID
		}
		disks = append(disks, disk)
	}
	if len(disks) == 0 {
		return audit.Disk{}, fmt.Errorf("pod %s has no data volume", sandbox.Pod.Name)
	}
	disks[0].Others = disks[1:]
	return disks[0], nil
}

// memberContainer notifies the auditor when a broker or voter stops. It does so in Kill, which the kubelet calls
// however the container ended.
type memberContainer struct {
	kubelet.Container
	auditor *audit.Auditor
	pod     string
}

func (c memberContainer) Exit() kubelet.Exited { return kubelet.ExitOf(c.Container) }

func (c memberContainer) Stop(ctx context.Context) {
	c.auditor.Quorum.Refresh(ctx) // once this pod has stopped, the quorum may have no leader to ask
	c.Container.Stop(ctx)
}

func (c memberContainer) Kill() {
	c.Container.Kill()
	c.auditor.PodStopped(c.pod)
}

// setOf returns the name of the pod's StatefulSet or StrimziPodSet, or "" if the pod has neither.
func setOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOf(pod); owner != nil && (owner.Kind == "StatefulSet" || owner.Kind == "StrimziPodSet") {
		return owner.Name
	}
	return ""
}
