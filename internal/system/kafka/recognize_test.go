package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

func TestRecognize(t *testing.T) {
	for name, c := range map[string]struct {
		app, instance string
		port          corev1.ContainerPort
		cluster       string
	}{
		"the usual port":       {"kafka", "events", corev1.ContainerPort{ContainerPort: 9092}, "events"},
		"a named client port":  {"kafka", "events", corev1.ContainerPort{Name: "tcp-clientstls", ContainerPort: 9093}, "events"},
		"no instance label":    {"kafka", "", corev1.ContainerPort{ContainerPort: 9092}, "kafka"},
		"only a controller":    {"kafka", "events", corev1.ContainerPort{Name: "controller", ContainerPort: 9093}, ""},
		"a controller on 9092": {"kafka", "events", corev1.ContainerPort{Name: "controller", ContainerPort: 9092}, ""},
		"another application":  {"kafka-proxy", "events", corev1.ContainerPort{ContainerPort: 9092}, ""},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "sidecar"}, {Ports: []corev1.ContainerPort{c.port}}}}}
		pod.Labels = map[string]string{"app.kubernetes.io/name": c.app, "app.kubernetes.io/instance": c.instance}
		cluster, ok := System{}.Recognize(pod)
		if assert.Equal(t, c.cluster != "", ok, name) && ok {
			assert.Equal(t, c.cluster, cluster, name)
		}
	}
}
