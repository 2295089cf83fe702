package statefulset

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

var (
	AddService     = recordAndCreate[*corev1.Service]
	AddConfigMap   = recordAndCreate[*corev1.ConfigMap]
	AddStatefulSet = recordAndCreate[*appsv1.StatefulSet]
	ExtendScript   = extendScript
)
