package volumes

import (
	"context"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
)

// The storage classes.
const (
	LocalClass   = "local"
	NetworkClass = "network"
)

// SelectedNodeAnnotation is set on a PVC by the scheduler, to ask for a volume on that node.
const SelectedNodeAnnotation = "volume.kubernetes.io/selected-node"

const provisionedByAnnotation = "pv.kubernetes.io/provisioned-by"

var drivers = map[string]string{LocalClass: "lab.example/local", NetworkClass: "ebs.csi.aws.com"}

// Provisioner creates a volume for each PVC that has a selected node, and erases released volumes whose reclaim policy
// is Delete.
type Provisioner struct {
	disks         *Disks
	reclaimPolicy corev1.PersistentVolumeReclaimPolicy
	log           *slog.Logger
	pvcs          corelisters.PersistentVolumeClaimLister
	volumes       corelisters.PersistentVolumeLister
}

// NewProvisioner returns a provisioner whose volumes have the given reclaim policy.
func NewProvisioner(disks *Disks, factory informers.SharedInformerFactory, reclaimPolicy corev1.PersistentVolumeReclaimPolicy, log *slog.Logger) *Provisioner {
	return &Provisioner{
		disks:         disks,
		reclaimPolicy: reclaimPolicy,
		log:           log,
		pvcs:          factory.Core().V1().PersistentVolumeClaims().Lister(),
		volumes:       factory.Core().V1().PersistentVolumes().Lister(),
	}
}

// Classes returns the storage classes that the provisioner serves.
func (p *Provisioner) Classes() []runtime.Object {
	class := func(name string, annotations map[string]string) runtime.Object {
		return &storagev1.StorageClass{
			ObjectMeta:        metav1.ObjectMeta{Name: name, Annotations: annotations},
			Provisioner:       drivers[name],
			ReclaimPolicy:     &p.reclaimPolicy,
			VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
		}
	}
	return []runtime.Object{
		class(LocalClass, map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}),
		class(NetworkClass, nil),
	}
}

// Run provisions and reclaims volumes until ctx ends. Whatever fails is retried in the next pass.
func (p *Provisioner) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		pvcs, _ := p.pvcs.List(labels.Everything()) // listing a cache cannot fail
		for _, pvc := range pvcs {
			if err := p.provision(ctx, pvc); err != nil && !apierrors.IsAlreadyExists(err) {
				p.log.Warn("cannot provision", "pvc", pvc.Name, "error", err)
			}
		}
		volumes, _ := p.volumes.List(labels.Everything())
		for _, volume := range volumes {
			if err := p.reclaimVolume(ctx, volume); err != nil && !apierrors.IsNotFound(err) {
				p.log.Warn("cannot reclaim", "volume", volume.Name, "error", err)
			}
		}
	}, 100*time.Millisecond)
}

func (p *Provisioner) provision(ctx context.Context, pvc *corev1.PersistentVolumeClaim) error {
	class, nodeName := pvc.Spec.StorageClassName, pvc.Annotations[SelectedNodeAnnotation]
	if class == nil || drivers[*class] == "" || nodeName == "" || pvc.Spec.VolumeName != "" || pvc.DeletionTimestamp != nil {
		return nil
	}
	node, err := p.disks.Client.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// Like real provisioners, remove the annotation so that the scheduler chooses another node.
		pvc = pvc.DeepCopy()
		delete(pvc.Annotations, SelectedNodeAnnotation)
		_, err = p.disks.Client.CoreV1().PersistentVolumeClaims(pvc.Namespace).Update(ctx, pvc, metav1.UpdateOptions{})
		return err
	}
	if err != nil {
		return err
	}
	_, err = p.disks.Client.CoreV1().PersistentVolumes().Create(ctx, p.volumeFor(pvc, node), metav1.CreateOptions{})
	return err
}

func (p *Provisioner) volumeFor(pvc *corev1.PersistentVolumeClaim, node *corev1.Node) *corev1.PersistentVolume {
	name, class := "pvc-"+string(pvc.UID), *pvc.Spec.StorageClassName
	source := corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/disks/" + name}}
	topology := corev1.LabelHostname
	if class == NetworkClass {
		source = corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: drivers[class], VolumeHandle: "vol-" + string(pvc.UID)}}
		topology = corev1.LabelTopologyZone
	}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{provisionedByAnnotation: drivers[class]}},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource:        source,
			StorageClassName:              class,
			Capacity:                      pvc.Spec.Resources.Requests,
			AccessModes:                   pvc.Spec.AccessModes,
			PersistentVolumeReclaimPolicy: p.reclaimPolicy,
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: pvc.Namespace, Name: pvc.Name, UID: pvc.UID,
			},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{
					Key: topology, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels[topology]},
				}},
			}}}},
		},
	}
}

func (p *Provisioner) reclaimVolume(ctx context.Context, volume *corev1.PersistentVolume) error {
	driver, served := drivers[volume.Spec.StorageClassName]
	if !served || volume.Annotations[provisionedByAnnotation] != driver || volume.DeletionTimestamp != nil ||
		volume.Status.Phase != corev1.VolumeReleased || volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return nil
	}
	folder, err := p.disks.volumeFolder(volume, nodeOf(volume))
	if err != nil {
		return err
	}
	if err := p.disks.erase(folder); err != nil {
		return err
	}
	return p.disks.Client.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, *metav1.NewPreconditionDeleteOptions(string(volume.UID)))
}

// nodeOf returns the node of a local volume, or "" for a network volume.
func nodeOf(volume *corev1.PersistentVolume) string {
	if volume.Spec.NodeAffinity == nil {
		return ""
	}
	for _, term := range volume.Spec.NodeAffinity.Required.NodeSelectorTerms {
		for _, requirement := range term.MatchExpressions {
			if requirement.Key == corev1.LabelHostname && len(requirement.Values) == 1 {
				return requirement.Values[0]
			}
		}
	}
	return ""
}
