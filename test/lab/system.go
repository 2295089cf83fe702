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

// decantImage is the image that Options.Decant stands for, in any registry and with any tag.
const decantImage = "decant"

// system is what the lab needs of a broker cluster or a ZooKeeper ensemble.
type system struct {
	namespace string
	sets      []string // its StatefulSets or StrimziPodSets
	objects   []runtime.Object
	startPod  kubelet.Runtime
	seed      func(context.Context) error // runs once its pods are ready; may be nil
	observer  audit.Cluster
	traffic   *audit.Traffic // nil if the system stores no records
	quorum    *audit.Quorum  // nil if it has no voters that are real pods

	auditor *audit.Auditor
}

func (l *Lab) startSystems(ctx context.Context) error {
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

// startPod is the runtime of every kubelet. Only Decant's pods and a system's own run a program.
func (l *Lab) startPod(ctx context.Context, sandbox kubelet.Sandbox) (kubelet.Container, error) {
	pod := sandbox.Pod
	if l.options.Decant != "" && image.Name(pod) == decantImage {
		return image.Image{Program: l.options.Decant, Client: l.Client, Cluster: l.RESTConfig}.Start(ctx, sandbox)
	}
	i := slices.IndexFunc(l.systems, func(s *system) bool {
		return s.namespace == pod.Namespace && slices.Contains(s.sets, setOf(pod))
	})
	if i < 0 {
		return l.startCommand(ctx, pod), nil
	}
	s := l.systems[i]
	disk, err := l.dataDisk(ctx, sandbox)
	if err != nil {
		return nil, err
	}
	s.auditor.Mounted(disk)
	container, err := s.startPod(ctx, sandbox)
	if err != nil || !s.quorum.Has(pod.Name) {
		return container, err
	}
	s.quorum.Started(pod.Name)
	return voterContainer{container, s.quorum, pod.Name}, nil
}

func (l *Lab) dataDisk(ctx context.Context, sandbox kubelet.Sandbox) (audit.Disk, error) {
	var disks []audit.Disk
	for _, volume := range statefulset.DataVolumes(sandbox.Pod) {
		disk := audit.Disk{Pod: sandbox.Pod.Name, Folder: sandbox.Volumes[volume.Name]}
		if source := volume.PersistentVolumeClaim; source != nil {
			claim, err := l.Client.CoreV1().PersistentVolumeClaims(sandbox.Pod.Namespace).Get(ctx, source.ClaimName, metav1.GetOptions{})
			if err != nil {
				return audit.Disk{}, err
			}
			disk.Claim, disk.ClaimUID = claim.Name, claim.UID
		}
		disks = append(disks, disk)
	}
	if len(disks) == 0 {
		return audit.Disk{}, fmt.Errorf("pod %s has no data volume", sandbox.Pod.Name)
	}
	disks[0].Others = disks[1:]
	return disks[0], nil
}

// voterContainer tells the auditor of a voter's end. The kubelet calls Kill after every kind of end.
type voterContainer struct {
	kubelet.Container
	quorum *audit.Quorum
	pod    string
}

func (c voterContainer) Stop(ctx context.Context) {
	c.quorum.Refresh(ctx) // afterwards there may be no leader to ask
	c.Container.Stop(ctx)
}

func (c voterContainer) Kill() {
	c.Container.Kill()
	c.quorum.Stopped(c.pod)
}

// setOf names the pod's StatefulSet or StrimziPodSet, if it has one.
func setOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOf(pod); owner != nil && (owner.Kind == "StatefulSet" || owner.Kind == "StrimziPodSet") {
		return owner.Name
	}
	return ""
}
