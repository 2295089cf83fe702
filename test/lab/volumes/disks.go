// Package volumes simulates storage: a folder for each disk, and a provisioner
// for local and network volumes.
package volumes

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Disks maps volumes to folders under Root. Each machine has a folder that acts as its root file system. The folders of
// network disks are outside the machines' folders.
type Disks struct {
	Client kubernetes.Interface
	Root   string
	// BeforeErase is called before a folder and everything below it is erased.
	BeforeErase func(folder string)
}

// Mount creates the folders of a scheduled pod's PVC, hostPath and emptyDir volumes, if they are missing, and returns
// them by volume name. It fails if a PVC is not bound yet.
func (d *Disks) Mount(ctx context.Context, pod *corev1.Pod) (map[string]string, error) {
	folders := map[string]string{}
	for _, volume := range pod.Spec.Volumes {
		var folder string
		switch {
		case volume.PersistentVolumeClaim != nil:
			var err error
			if folder, err = d.pvcFolder(ctx, pod, volume.PersistentVolumeClaim.ClaimName); err != nil {
				return nil, err
			}
		case volume.HostPath != nil:
			folder = d.folderOnMachine(pod.Spec.NodeName, volume.HostPath.Path)
		case volume.EmptyDir != nil:
			folder = filepath.Join(d.PodFolder(pod), volume.Name)
		default:
			continue
		}
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return nil, err
		}
		folders[volume.Name] = folder
	}
	return folders, nil
}

// ErasePodFolder erases the PodFolder of a deleted pod, which includes the pod's emptyDir volumes.
func (d *Disks) ErasePodFolder(pod *corev1.Pod) error { return d.erase(d.PodFolder(pod)) }

// EraseMachine erases everything stored on a node's machine.
func (d *Disks) EraseMachine(node string) error { return d.erase(d.folderOnMachine(node, "/")) }

func (d *Disks) pvcFolder(ctx context.Context, pod *corev1.Pod, name string) (string, error) {
	pvc, err := d.Client.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	if pvc.Status.Phase != corev1.ClaimBound {
		return "", fmt.Errorf("PVC %s is not bound", name)
	}
	volume, err := d.Client.CoreV1().PersistentVolumes().Get(ctx, pvc.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return d.volumeFolder(volume, pod.Spec.NodeName)
}

// volumeFolder is where a pod on the given node finds the volume's data.
func (d *Disks) volumeFolder(volume *corev1.PersistentVolume, node string) (string, error) {
	switch source := volume.Spec.PersistentVolumeSource; {
	case source.Local != nil:
		return d.folderOnMachine(node, source.Local.Path), nil
	case source.HostPath != nil:
		return d.folderOnMachine(node, source.HostPath.Path), nil
	case source.CSI != nil:
		return filepath.Join(d.Root, "network", filepath.Clean("/"+source.CSI.VolumeHandle)), nil
	}
	return "", fmt.Errorf("the lab cannot mount volume %s, because it is not a local, hostPath or CSI volume", volume.Name)
}

// PodFolder returns the folder for files that last only as long as the pod.
func (d *Disks) PodFolder(pod *corev1.Pod) string {
	return d.folderOnMachine(pod.Spec.NodeName, "/var/lib/kubelet/pods/"+string(pod.UID))
}

func (d *Disks) folderOnMachine(node, path string) string {
	// Cleaning an absolute path removes any "..", which keeps the result inside the lab's folder.
	return filepath.Join(d.Root, "machines", filepath.Clean("/"+node), filepath.Clean("/"+path))
}

func (d *Disks) erase(folder string) error {
	d.BeforeErase(folder)
	return os.RemoveAll(folder)
}
