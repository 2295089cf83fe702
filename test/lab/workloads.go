package lab

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/decant/decant/test/lab/cloud"
)

// The workloads besides the brokers, both in the default namespace.
const (
	PlainDeployment = "web"
	NodeDaemonSet   = "node-agent"
)

// objects returns everything that runs on the cluster, in the order of creation.
func (l *Lab) objects() []runtime.Object {
	objects := []runtime.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace}},
		// Kubernetes would add these itself, but pods that come before them are refused.
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: "default"}},
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "default"}},
	}
	for _, object := range l.system.objects {
		if set, ok := object.(*appsv1.StatefulSet); ok {
			set.Spec.Template.Spec.NodeSelector = map[string]string{cloud.RoleLabel: cloud.BrokerRole}
		}
		objects = append(objects, object)
	}
	meta, selector, template := idleWorkload(NodeDaemonSet)
	objects = append(objects, &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}})
	if l.options.PlainNodes > 0 {
		meta, selector, template := idleWorkload(PlainDeployment)
		objects = append(objects,
			&appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: new(int32(l.options.PlainNodes)), Selector: selector, Template: template}},
			&policyv1.PodDisruptionBudget{ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: new(intstr.FromInt32(1))}},
		)
	}
	return objects
}

func idleWorkload(name string) (metav1.ObjectMeta, *metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels := map[string]string{"app": name}
	return metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		&metav1.LabelSelector{MatchLabels: labels},
		corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: name, Image: name}}},
		}
}
