// Package installations provides test fixtures of the objects that real charts and operators create. Each fixture has
// only what Decant needs in order to recognize a broker and connect to it. The manifests were written for these tests,
// based on the charts' output and the operators' source.
package installations

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
)

// Namespace is the namespace of every object.
const Namespace = "streaming"

//go:embed manifests
var manifests embed.FS

// Installation fakes the Kubernetes API for one installation of brokers. A test may change its fields.
type Installation struct {
	Running    []corev1.Pod
	Secrets    map[string]map[string][]byte
	ConfigMaps map[string]map[string]string
	// ForbiddenSecrets names the Secrets that Decant may not read.
	ForbiddenSecrets []string
	// DialPod connects to a pod's port. If it is nil, every connection is refused.
	DialPod func(ctx context.Context, pod *corev1.Pod, port int) (net.Conn, error)
}

// Load reads and parses the named manifest. The edits come in pairs: a text that must occur in the manifest, and then
// the text that replaces it.
func Load(t testing.TB, name string, edits ...string) *Installation {
	t.Helper()
	data, err := manifests.ReadFile("manifests/" + name + ".yaml")
	require.NoError(t, err)
	text := string(data)
	for pair := range slices.Chunk(edits, 2) {
		require.Contains(t, text, pair[0])
		text = strings.ReplaceAll(text, pair[0], pair[1])
	}
	return Parse(t, text)
}

// Parse reads manifests, and creates the pods that their workloads would have.
func Parse(t testing.TB, text string) *Installation {
	t.Helper()
	in := &Installation{Secrets: map[string]map[string][]byte{}, ConfigMaps: map[string]map[string]string{}}
	decoder := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	for document := range strings.SplitSeq(text, "\n---\n") {
		object, _, err := decoder.Decode([]byte(document), nil, nil)
		require.NoError(t, err, document)
		switch object := object.(type) {
		case *corev1.Secret:
			in.Secrets[object.Name] = map[string][]byte{}
			for key, value := range object.StringData {
				in.Secrets[object.Name][key] = []byte(value)
			}
		case *corev1.ConfigMap:
			in.ConfigMaps[object.Name] = object.Data
		case *corev1.Pod:
			in.addRunningPod(*object)
		case *appsv1.StatefulSet:
			in.addStatefulSet(object)
		case *appsv1.Deployment:
			pod := podOf(object.Spec.Template, "ReplicaSet", object.Name+"-5d9c7b", "x2k4q")
			metav1.SetMetaDataLabel(&pod.ObjectMeta, "pod-template-hash", "5d9c7b")
			in.addRunningPod(pod)
		case *batchv1.Job:
			in.addRunningPod(podOf(object.Spec.Template, "Job", object.Name, "x2k4q"))
		default:
			require.Failf(t, "the manifest has an unsupported kind", "%T", object)
		}
	}
	return in
}

func podOf(template corev1.PodTemplateSpec, ownerKind, owner, suffix string) corev1.Pod {
	pod := corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: *template.Spec.DeepCopy()}
	pod.Name = owner + "-" + suffix
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: ownerKind, Name: owner, UID: types.UID(owner), Controller: new(true)}}
	return pod
}

func (in *Installation) addStatefulSet(set *appsv1.StatefulSet) {
	replicas := int32(1)
	if set.Spec.Replicas != nil {
		replicas = *set.Spec.Replicas
	}
	for i := range replicas {
		pod := podOf(set.Spec.Template, "StatefulSet", set.Name, fmt.Sprint(i))
		pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, set.Spec.ServiceName
		metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetPodNameLabel, pod.Name)
		metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetRevisionLabel, set.Name+"-7f6b8c")
		for _, pvc := range set.Spec.VolumeClaimTemplates {
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pvc.Name + "-" + pod.Name}}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: pvc.Name, VolumeSource: source})
		}
		in.addRunningPod(pod)
	}
}

func (in *Installation) addRunningPod(pod corev1.Pod) {
	pod.Namespace, pod.UID = Namespace, types.UID(pod.Name)
	pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: fmt.Sprintf("192.0.2.%d", len(in.Running)+1),
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	}
	in.Running = append(in.Running, pod)
}

// Pods lists the pods.
func (in *Installation) Pods(context.Context, string) ([]corev1.Pod, error) {
	return slices.Clone(in.Running), nil
}

// Dial connects to a pod's port through DialPod.
func (in *Installation) Dial(ctx context.Context, pod *corev1.Pod, port int) (net.Conn, error) {
	if in.DialPod == nil {
		return nil, errors.New("connection refused")
	}
	return in.DialPod(ctx, pod, port)
}

// Secret reads a Secret.
func (in *Installation) Secret(_ context.Context, _, name string) (map[string][]byte, error) {
	switch {
	case slices.Contains(in.ForbiddenSecrets, name):
		return nil, apierrors.NewForbidden(corev1.Resource("secrets"), name, errors.New("no rule allows it"))
	case in.Secrets[name] == nil:
		return nil, apierrors.NewNotFound(corev1.Resource("secrets"), name)
	}
	return in.Secrets[name], nil
}

// ConfigMap reads a ConfigMap.
func (in *Installation) ConfigMap(_ context.Context, _, name string) (map[string]string, error) {
	if in.ConfigMaps[name] == nil {
		return nil, apierrors.NewNotFound(corev1.Resource("configmaps"), name)
	}
	return in.ConfigMaps[name], nil
}

// StatefulSet always returns NotFound, because an Installation keeps only the pods of its workloads.
func (*Installation) StatefulSet(_ context.Context, _, name string) (*appsv1.StatefulSet, error) {
	return nil, apierrors.NewNotFound(appsv1.Resource("statefulsets"), name)
}

// ConnectConfig returns the configuration with which Decant's client for brokerSystem, such as Kafka or Redpanda,
// connects to this installation.
func (in *Installation) ConnectConfig(brokerSystem system.System, settings system.Settings) system.ConnectConfig {
	isBroker := func(pod *corev1.Pod) bool { _, recognized := brokerSystem.Recognize(pod); return recognized }
	return system.ConnectConfig{
		Ref:      model.ClusterRef{Namespace: Namespace, Name: "events", System: brokerSystem.Name()},
		Settings: settings,
		Kube:     in,
		IsBroker: isBroker,
	}
}

// Custom returns nil in place of a client for custom resources, because no fixture has any.
func (*Installation) Custom() dynamic.Interface { return nil }
