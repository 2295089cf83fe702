// Package imagetest starts the pods of a chart or an operator without Kubernetes, in order to test their startup
// scripts.
package imagetest

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/statefulset"
)

// Pod is a pod of a StatefulSet, with empty volumes.
type Pod struct {
	kubelet.Sandbox
	Runtime image.Runtime
}

// NewPod builds the named pod from its StatefulSet, which must be among the objects.
func NewPod(t *testing.T, images image.Fakes, objects []runtime.Object, name string) Pod {
	t.Helper()
	var set *appsv1.StatefulSet
	setName, _, _ := statefulset.ParsePodName(name)
	for _, object := range objects {
		switch object := object.(type) {
		case *appsv1.StatefulSet:
			if object.Name == setName {
				set = object
			}
		case *corev1.Secret: // convert StringData to Data, as the API server would
			if object.Data == nil {
				object.Data = map[string][]byte{}
			}
			for key, value := range object.StringData {
				object.Data[key] = []byte(value)
			}
		}
	}
	require.NotNil(t, set, "no StatefulSet makes pod %s", name)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, Name: name}, Spec: *set.Spec.Template.Spec.DeepCopy()}
	for _, pvc := range set.Spec.VolumeClaimTemplates {
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == pvc.Name })
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
			Name: pvc.Name, VolumeSource: corev1.VolumeSource{EmptyDir: new(corev1.EmptyDirVolumeSource)},
		})
	}
	dir := filepath.Join(t.TempDir(), "a name with spaces")
	sandbox := kubelet.Sandbox{Pod: pod, Folder: dir, LogFile: filepath.Join(dir, "log"), Volumes: map[string]string{}}
	for _, volume := range pod.Spec.Volumes {
		if volume.EmptyDir != nil {
			sandbox.Volumes[volume.Name] = filepath.Join(dir, volume.Name)
			require.NoError(t, os.MkdirAll(sandbox.Volumes[volume.Name], 0o700))
		}
	}
	client := fake.NewClientset(objects...)
	client.PrependReactor("create", "serviceaccounts", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, new(authenticationv1.TokenRequest), nil
	})
	return Pod{sandbox, image.Runtime{Fakes: images, Client: client, APIServer: new(rest.Config)}}
}

// RunInitContainers runs the init containers, and requires that all succeed.
func (p Pod) RunInitContainers(t *testing.T) {
	t.Helper()
	for _, spec := range p.Pod.Spec.InitContainers {
		container, err := p.Runtime.StartInit(t.Context(), p.Sandbox, spec)
		require.NoError(t, err)
		<-container.Done()
		log, _ := os.ReadFile(p.LogFile) // a container may print nothing
		require.Zero(t, kubelet.ExitOf(container).ExitCode, "%s", log)
	}
}
