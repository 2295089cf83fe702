package job

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/kube"
)

// Settings is the provider's section of the worker's configuration.
type Settings struct {
	Namespace string `json:"namespace"`
	// Template is a pod spec. It is kept as raw JSON so that Kubernetes' own decoder can read it later, because that
	// decoder handles a pod spec's inline fields.
	Template json.RawMessage `json:"template"`
}

// Permissions lists the Kubernetes permissions that the provider needs.
func (s Settings) Permissions() []kube.Permission {
	return append([]kube.Permission{
		{Verb: "get", Resource: "nodes"},
		{Verb: "list", Resource: "pods", Namespace: s.Namespace},
		{Verb: "list", Resource: "events", Namespace: s.Namespace},
	}, kube.Permissions(s.Namespace, batchv1.GroupName, "jobs", "create", "get", "list", "delete")...)
}

func (s Settings) parsePodSpec() (*corev1.PodSpec, error) {
	if len(validation.IsDNS1123Label(s.Namespace)) > 0 {
		return nil, errors.New("namespace must name the namespace in which the Jobs run")
	}
	if len(s.Template) == 0 {
		return nil, errors.New("template is missing: give a pod spec, such as {containers: [{name: patch, image: IMAGE}]}")
	}
	var spec corev1.PodSpec
	unknown, err := strictjson.UnmarshalStrict(s.Template, &spec)
	if err == nil && len(unknown) > 0 {
		err = unknown[0]
	}
	if err != nil {
		return nil, fmt.Errorf("template must be a pod spec, with containers at its top: %w", err)
	}
	return &spec, checkPodSpec(&spec)
}

func checkPodSpec(spec *corev1.PodSpec) error {
	switch {
	case len(spec.Containers) == 0:
		return errors.New("template.containers must have at least one container")
	case spec.NodeName != "":
		return errors.New("template.nodeName must be left out: Decant sets it to the drained node")
	case spec.RestartPolicy != "" && spec.RestartPolicy != corev1.RestartPolicyNever:
		return errors.New("template.restartPolicy must be Never or left out, or the pod would run again after the reboot")
	}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		switch {
		case c.Name == "" || c.Image == "":
			return errors.New("template: every container needs a name and an image")
		case c.RestartPolicy != nil && *c.RestartPolicy != corev1.ContainerRestartPolicyNever || len(c.RestartPolicyRules) > 0:
			return fmt.Errorf("template: container %s must not set restartPolicy or restartPolicyRules, or it could run again after the reboot",
				c.Name)
		case slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == nodeEnvVar }):
			return fmt.Errorf("template: container %s must not set %s, because Decant sets it", c.Name, nodeEnvVar)
		}
	}
	return nil
}

const (
	// keyLabel is on each Job and its pod. Its value is a digest of the idempotency key.
	keyLabel       = drain.JobLabel
	runLabel       = "decant/run"
	keyAnnotation  = "decant/order"
	nodeAnnotation = "decant/node"
	nodeEnvVar     = "DECANT_NODE"
)

func (p *Provider) buildJob(runID, key, node string) *batchv1.Job {
	spec := p.template.DeepCopy()
	spec.NodeName, spec.RestartPolicy = node, corev1.RestartPolicyNever
	// Tolerate every taint, because the pod can run only on this node, and must not be evicted while it patches the
	// machine. The node is cordoned, may become not-ready or unreachable, and often has custom taints too.
	spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			// The variable comes first, so that the template's own variables can refer to it.
			containers[i].Env = append([]corev1.EnvVar{{Name: nodeEnvVar, Value: node}}, containers[i].Env...)
		}
	}
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Name:        jobName(key),
			Namespace:   p.namespace,
			Labels:      map[string]string{keyLabel: digest(key), runLabel: runLabelValue(runID)},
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

func runLabelValue(runID string) string {
	if len(validation.IsValidLabelValue(runID)) > 0 {
		return digest(runID)
	}
	return runID
}

func digest(text string) string { return fmt.Sprintf("%.10x", sha256.Sum256([]byte(text))) }
