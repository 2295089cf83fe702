package statefulset

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

var (
	AddService     = add[*corev1.Service]
	AddConfigMap   = add[*corev1.ConfigMap]
	AddStatefulSet = add[*appsv1.StatefulSet]
	ExtendScript   = extendScript
)
