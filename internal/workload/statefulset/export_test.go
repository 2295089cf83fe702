package statefulset

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

var (
	AddService     = createRecorded[*corev1.Service]
	AddConfigMap   = createRecorded[*corev1.ConfigMap]
	AddStatefulSet = createRecorded[*appsv1.StatefulSet]
	ExtendScript   = extendScript
)
