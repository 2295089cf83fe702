package job

import (
	"crypto/sha256"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/decant/decant/internal/drain"
)

const (
	// keyLabel is on each Job and its pod. Its value is a digest of the operation's key.
	keyLabel       = drain.JobLabel
	runLabel       = "decant/run"
	keyAnnotation  = "decant/order"
	nodeAnnotation = "decant/node"
	nodeVariable   = "DECANT_NODE"
)

func (p *Provider) manifest(run, key, node string) *batchv1.Job {
	spec := p.template.DeepCopy()
	spec.NodeName, spec.RestartPolicy = node, corev1.RestartPolicyNever
	// Tolerate every taint. Besides the taints of a cordoned, not-ready or unreachable node, a broker's node often has
	// custom taints. The pod can run only on this node, so no taint may keep the pod away or evict it during the patch.
	spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			// The variable comes first, so that the template's own variables can refer to it.
			containers[i].Env = append([]corev1.EnvVar{{Name: nodeVariable, Value: node}}, containers[i].Env...)
		}
	}
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Name:        jobName(key),
			Namespace:   p.namespace,
			Labels:      map[string]string{keyLabel: digest(key), runLabel: runLabelValue(run)},
			Annotations: map[string]string{keyAnnotation: key, nodeAnnotation: node},
		},
		Spec: batchv1.JobSpec{
			// The reboot may kill the pod, and a second pod would reboot the machine again.
			BackoffLimit: new(int32(0)),
			Template:     corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{keyLabel: digest(key)}}, Spec: *spec},
		},
	}
}

func isForKey(job *batchv1.Job, key string) bool {
	return job.Annotations[keyAnnotation] == key && job.Labels[keyLabel] == digest(key)
}

func jobName(key string) string { return "decant-" + digest(key) }

func runLabelValue(run string) string {
	if len(validation.IsValidLabelValue(run)) > 0 {
		return digest(run)
	}
	return run
}

func digest(text string) string { return fmt.Sprintf("%.10x", sha256.Sum256([]byte(text))) }
