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

// cluster is one broker cluster or ZooKeeper ensemble of the lab.
type cluster struct {
	namespace   string
	podSetNames []string // the names of its StatefulSets or StrimziPodSets; empty if images is set
	// images are the fakes of the container images that the cluster's installation uses. A pod that runs one of these
	// images belongs to the cluster, whatever the name of its StatefulSet or StrimziPodSet.
	images image.Fakes
	// startOperator creates the installation's custom resources and starts its fake operator. It may be nil.
	startOperator func(context.Context) error
	// operatorPodCount is the number of pods that the operator creates at the start.
	operatorPodCount  int
	objects           []runtime.Object
	startPod          kubelet.Runtime             // nil if images is set
	createInitialData func(context.Context) error // runs once the pods are ready; may be nil
	observer          audit.Observer
	traffic           *audit.Traffic      // nil if the cluster stores no records
	outsideClient     audit.OutsideClient // nil if the brokers advertise no addresses to outside clients
	quorum            *audit.Quorum       // nil if no voters run as real processes in pods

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

func (l *Lab) startClusters(ctx context.Context) error {
	if shape, hasShape := shapes[l.options.Shape]; hasShape {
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
	c := l.clusterOf(pod)
	if c == nil {
		return l.startSimulatedCommand(ctx, pod), nil
	}
	disk, err := l.dataDisk(ctx, sandbox)
	if err != nil {
		return nil, err
	}
	c.auditor.BeforePodStart(disk)
	start := c.startPod
	if start == nil {
		start = l.imageRuntime(c).Start
	}
	container, err := start(ctx, sandbox)
	if _, ended := container.(kubelet.Exited); err != nil || ended {
		return container, err
	}
	c.auditor.PodStarted(pod.Name, pod.Spec.NodeName)
	return memberContainer{container, c.auditor, pod.Name}, nil
}

// startInit runs an init container of a broker or voter. The init containers of other pods succeed at once.
func (l *Lab) startInit(ctx context.Context, sandbox kubelet.Sandbox, spec corev1.Container) (kubelet.Container, error) {
	if c := l.clusterOf(sandbox.Pod); c != nil {
		return l.imageRuntime(c).StartInit(ctx, sandbox, spec)
	}
	return kubelet.Completed, nil
}

func (l *Lab) imageRuntime(c *cluster) image.Runtime {
	return image.Runtime{Fakes: c.images, Client: l.Client, APIServer: l.RESTConfig, ToolsDir: l.tools.Bin()}
}

// clusterOf returns the cluster that a pod belongs to, or nil if the pod is neither a broker nor a voter.
func (l *Lab) clusterOf(pod *corev1.Pod) *cluster {
	set := podSetOf(pod)
	for _, c := range l.clusters {
		if c.namespace == pod.Namespace && set != "" && (slices.Contains(c.podSetNames, set) || c.images.ServerIndex(pod) >= 0) {
			return c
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

// memberContainer notifies the auditor when a broker or voter is ready, and when it stops. It does the latter in Kill,
// because the kubelet calls Kill for every container that ends, whatever the cause.
type memberContainer struct {
	kubelet.Container
	auditor *audit.Auditor
	pod     string
}

func (c memberContainer) Exit() kubelet.Exited { return kubelet.ExitOf(c.Container) }

func (c memberContainer) Ready(ctx context.Context) bool {
	ready := c.Container.Ready(ctx)
	if ready {
		c.auditor.PodReady(c.pod)
	}
	return ready
}

func (c memberContainer) Stop(ctx context.Context) {
	c.auditor.Quorum.RefreshCatchUp(ctx) // ask now, because the quorum may have no leader once this pod has stopped
	c.Container.Stop(ctx)
}

func (c memberContainer) Kill() {
	c.Container.Kill()
	c.auditor.PodStopped(c.pod)
}

// podSetOf returns the name of the pod's StatefulSet or StrimziPodSet, or "" if the pod has neither.
func podSetOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOf(pod); owner != nil && (owner.Kind == "StatefulSet" || owner.Kind == "StrimziPodSet") {
		return owner.Name
	}
	return ""
}
