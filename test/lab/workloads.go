package lab

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/statefulset"
	"github.com/decant/decant/test/lab/strimzi"
)

// The names of the workloads other than brokers, all in the default namespace. If there are several Deployments, they
// are named web-0, web-1 and so on.
const (
	PlainDeployment = "web"
	nodeDaemonSet   = "node-agent"
)

// objects returns the Kubernetes objects of all the lab's workloads, in the order in which they must be created.
func (l *Lab) objects() []runtime.Object {
	objects := slices.Concat(namespaceObjects(metav1.NamespaceDefault), namespaceObjects(Namespace))
	if l.options.SecondCluster {
		objects = append(objects, namespaceObjects(SecondNamespace)...)
	}
	objects = append(objects, l.clusterObjects()...)
	if !l.options.isLarge() {
		meta, selector, template := idleWorkload(nodeDaemonSet)
		objects = append(objects, &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}})
	}
	for name, nodes := range l.options.plainNodesByDeployment() {
		meta, selector, template := idleWorkload(name)
		spec := appsv1.DeploymentSpec{Replicas: new(int32(len(nodes))), Selector: selector, Template: template}
		objects = append(objects, &appsv1.Deployment{ObjectMeta: meta, Spec: spec})
		if maxUnavailable := l.options.PlainMaxUnavailable; maxUnavailable != NoPDB {
			pdbSpec := policyv1.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: new(intstr.Parse(string(maxUnavailable)))}
			objects = append(objects, &policyv1.PodDisruptionBudget{ObjectMeta: meta, Spec: pdbSpec})
		}
	}
	return objects
}

func namespaceObjects(name string) []runtime.Object {
	return []runtime.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}},
		// Kubernetes would create this ServiceAccount a little later, and would reject the namespace's pods until then.
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"}},
	}
}

// clusterObjects returns the Kubernetes objects of all broker clusters and ensembles. It adds the brokers' node
// selector, and applies the options BrokersPerNode and SharedPDB.
func (l *Lab) clusterObjects() (objects []runtime.Object) {
	for _, c := range l.clusters {
		for _, object := range c.objects {
			switch object := object.(type) {
			case *appsv1.StatefulSet:
				pod := &object.Spec.Template.Spec
				pod.NodeSelector = brokerNodeSelector()
				if l.options.BrokersPerNode > 1 && isBrokerSet(object.Name) {
					pod.Affinity = nil
				}
			case *policyv1.PodDisruptionBudget:
				if l.options.SharedPDB {
					continue
				}
			}
			objects = append(objects, object)
		}
	}
	if l.options.SharedPDB {
		objects = append(objects, statefulset.PDB(BrokerSet, &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: statefulset.InstanceLabel, Operator: metav1.LabelSelectorOpIn, Values: []string{BrokerSet, controllerSet, zooKeeperSet}},
		}}))
	}
	return objects
}

// brokerNodeSelector keeps brokers and voters off the nodes that Options.PlainNodes adds.
func brokerNodeSelector() map[string]string {
	return map[string]string{cloud.RoleLabel: cloud.BrokerRole}
}

func isBrokerSet(name string) bool {
	return name == BrokerSet || name == secondBrokerSet || name == strimzi.BrokerSet
}

// plainNodesByDeployment divides the nodes that Options.PlainNodes adds among the Deployments. It returns the nodes'
// names by Deployment name.
func (o Options) plainNodesByDeployment() map[string][]string {
	nodes := map[string][]string{}
	for i := range o.PlainNodes {
		name := PlainDeployment
		if o.PlainWorkloads > 1 {
			name = fmt.Sprintf("%s-%d", PlainDeployment, i%o.PlainWorkloads)
		}
		nodes[name] = append(nodes[name], plainNodeName(i))
	}
	return nodes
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
