package statefulset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/internal/workload/brokeronly"
	"github.com/decant/decant/internal/workload/configurator"
	"github.com/decant/decant/upgrade"
)

// The values of workload.SurgeObject.Kind. One more value, model.StatefulSetKind, is used for the broker-only copy of a
// StatefulSet.
const (
	kindService   = "Service"
	kindConfigMap = "ConfigMap"
	kindSecret    = "Secret"
)

// PrepareSurge creates what a surge needs: Services, addresses in the Redpanda chart's start-up script, and a
// broker-only copy of the StatefulSet. It derives them from the live objects, not from the plan, to keep scripts and
// configuration out of workflow histories.
func (Kind) PrepareSurge(ctx context.Context, a workload.Access, surge model.Surge) (workload.Wait, error) {
	namespace := surge.Cluster.Namespace
	objects, err := a.Kube.Read(ctx, kube.Scope{Namespace: namespace})
	if err != nil {
		return workload.Wait{}, err
	}
	templateName := cmp.Or(surge.CopyOf, surge.StatefulSet)
	original := objects.StatefulSet(namespace, templateName)
	if original == nil {
		return workload.Wait{}, &kube.InterferenceError{Subject: namespace + "/" + templateName,
			Change: "this StatefulSet is gone", Fix: "Restore it, or abort."}
	}
	setup := ReadPodSetup(ctx, a.Kube, namespace, []*appsv1.StatefulSet{original})
	if setup.ReadErr != nil {
		return workload.Wait{}, setup.ReadErr
	}
	if surge.CopyOf != "" {
		if err := createCopy(ctx, a, surge.Cluster, original, setup); err != nil {
			return workload.Wait{}, err
		}
	}
	if surge.ScriptSecret != "" {
		podCount := int(inventory.OrdinalOf(surge.Pods[len(surge.Pods)-1])) + 1
		if err := extendScript(ctx, a, surge, podCount); err != nil {
			return workload.Wait{}, err
		}
	}
	// Create all the Services before waiting for any of them, because a load balancer can take minutes.
	var firstWait workload.Wait
	addresses := addressesOf(objects, original, setup, nil)
	for i, pod := range surge.Pods {
		services, problems := addresses.ServicesFor(podNamed(pod))
		if len(problems) > 0 {
			return workload.Wait{Blockers: []upgrade.Blocker{addressBlocker(original, pod, problems[0])}}, nil
		}
		for _, service := range services {
			if service.UID == "" {
				entry := workload.SurgeObject{Kind: kindService, Name: service.Name, StatefulSet: surge.StatefulSet,
					Position: surge.ReplicasBefore + int32(i)}
				if err := recordAndCreate(ctx, a, surge.Cluster, entry, a.Kube.API().CoreV1().Services(namespace), &service); err != nil {
					return workload.Wait{}, err
				}
			}
			if firstWait.Done() {
				firstWait = checkReachable(ctx, a.DNS, original, &service)
			}
		}
	}
	return firstWait, nil
}

// createCopy creates a broker-only copy of a StatefulSet, and the ConfigMaps that the copy uses.
func createCopy(ctx context.Context, a workload.Access, cluster model.ClusterRef, original *appsv1.StatefulSet, setup observed.PodSetup) error {
	set, configMaps, err := brokeronly.Copy(original, setup.ConfigMaps)
	if err != nil {
		return &kube.InterferenceError{Subject: inventory.NameOf(original),
			Change: "this StatefulSet has changed, and Decant can no longer make a broker-only copy of it: " + err.Error(),
			Fix:    "Undo the change, or abort."}
	}
	metav1.SetMetaDataAnnotation(&set.Spec.Template.ObjectMeta, observed.MemberOfAnnotation, cluster.System+"/"+cluster.Name)
	for _, configMap := range configMaps {
		entry := workload.SurgeObject{Kind: kindConfigMap, Name: configMap.Name, StatefulSet: set.Name}
		if err := recordAndCreate(ctx, a, cluster, entry, a.Kube.API().CoreV1().ConfigMaps(cluster.Namespace), &configMap); err != nil {
			return err
		}
	}
	// The copy is created with zero replicas, so that a create request that arrives late starts no broker.
	entry := workload.SurgeObject{Kind: model.StatefulSetKind, Name: set.Name, StatefulSet: set.Name}
	return recordAndCreate(ctx, a, cluster, entry, a.Kube.API().AppsV1().StatefulSets(cluster.Namespace), set)
}

// recordAndCreate records an object in the cluster's lock, and then creates the object.
func recordAndCreate[T metav1.Object](ctx context.Context, a workload.Access, cluster model.ClusterRef, entry workload.SurgeObject,
	client workload.Creator[T], object T) error {
	return workload.RecordAndWriteSurgeObject(ctx, a, cluster, entry, func() error { return workload.CreateSurgeObject(ctx, client, a.Owner, object) })
}

// extendScript gives the Redpanda chart's start-up script an address for each of the first podCount pods.
func extendScript(ctx context.Context, a workload.Access, surge model.Surge, podCount int) error {
	namespace, name := surge.Cluster.Namespace, surge.ScriptSecret
	entry := workload.SurgeObject{Kind: kindSecret, Name: name, StatefulSet: surge.StatefulSet}
	return workload.RecordAndWriteSurgeObject(ctx, a, surge.Cluster, entry, func() error {
		return editScript(ctx, a.Kube, namespace, name, func(script string) (string, error) {
			extended, err := configurator.Extend(script, podCount)
			if err != nil {
				return "", &kube.InterferenceError{Subject: namespace + "/" + name,
					Change: "the start-up script in this Secret has changed, and Decant cannot extend it: " + err.Error(),
					Fix:    "Undo the change, or abort."}
			}
			return extended, nil
		})
	})
}

func editScript(ctx context.Context, c *kube.Client, namespace, name string, change func(string) (string, error)) error {
	return kube.Edit(ctx, c.API().CoreV1().Secrets(namespace), name, func(secret *corev1.Secret) error {
		script := string(secret.Data[configurator.ScriptKey])
		changed, err := change(script)
		if err == nil && changed != script {
			secret.Data[configurator.ScriptKey] = []byte(changed)
		}
		return err
	})
}

// RemoveSurgeObject deletes an object that was created for a surge broker, or removes the addresses that were added to
// a start-up script. It keeps whatever a pod of the StatefulSet still needs, and then returns true.
func (Kind) RemoveSurgeObject(ctx context.Context, a workload.Access, namespace string, entry workload.SurgeObject) (stays bool, err error) {
	set, err := a.Kube.StatefulSet(ctx, namespace, entry.StatefulSet)
	if apierrors.IsNotFound(err) {
		set = &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Replicas: new(int32(0))}}
	} else if err != nil {
		return false, err
	}
	switch core := a.Kube.API().CoreV1(); {
	case entry.Kind == kindSecret:
		podCount := int(inventory.OrdinalOf(inventory.PodName(set, *set.Spec.Replicas)))
		err = editScript(ctx, a.Kube, namespace, entry.Name, func(script string) (string, error) {
			restored := configurator.Restore(script, podCount)
			stays = restored != configurator.Restore(script, 0)
			return restored, nil
		})
		return stays, kube.IgnoreNotFound(err)
	case *set.Spec.Replicas > entry.Position:
		return true, nil
	case entry.Kind == kindService:
		return false, deleteSurgeObjectNamed(ctx, core.Services(namespace), entry.Name)
	case entry.Kind == kindConfigMap:
		return false, deleteSurgeObjectNamed(ctx, core.ConfigMaps(namespace), entry.Name)
	case set.Name == "": // The entry is the broker-only copy of the StatefulSet, which is already gone.
		return false, nil
	}
	return false, workload.DeleteSurgeObject(ctx, a.Kube.API().AppsV1().StatefulSets(namespace).Delete, set)
}

func deleteSurgeObjectNamed[T metav1.Object, L any](ctx context.Context, client clientset.Resource[T, L], name string) error {
	object, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	return workload.DeleteSurgeObject(ctx, client.Delete, object)
}

func (Kind) SurgePermissions(surge model.Surge) (needs []kube.Permission) {
	namespace := surge.Cluster.Namespace
	if len(surge.Services) > 0 {
		needs = kube.Permissions(namespace, "", "services", "get", "create", "delete")
	}
	if surge.ScriptSecret != "" {
		needs = append(needs, kube.Permission{Namespace: namespace, Resource: "secrets", Name: surge.ScriptSecret, Verb: "patch"})
	}
	if surge.CopyOf != "" {
		needs = append(needs, kube.Permissions(namespace, "apps", "statefulsets", "create", "delete")...)
	}
	return needs
}

// checkReachable returns a pending Wait until a Service has its load balancer, and each of its DNS records points to
// that load balancer. A broker leads partitions as soon as it joins, so clients must be able to find it by then.
func checkReachable(ctx context.Context, dns workload.Resolver, set *appsv1.StatefulSet, service *corev1.Service) workload.Wait {
	// A person can skip this check by adding confirmation to address.ReachableAnnotation. The value includes the
	// Service's UID, so that a confirmation from an earlier upgrade does not cover a new Service.
	confirmation := fmt.Sprintf("%s@%.8s", service.Name, service.UID)
	switch {
	case service.Spec.Type != corev1.ServiceTypeLoadBalancer || address.IsConfirmed(set, confirmation):
		return workload.Wait{}
	case service.UID == "":
		return workload.Wait{Pending: fmt.Sprintf("Service %s to be created", service.Name)}
	}
	manualFix := "Or check it yourself, and confirm it with `" + address.ConfirmCommand("statefulset", set, confirmation) + "`."
	ingress := address.LoadBalancerAddresses(service)
	if len(ingress) == 0 {
		return workload.Wait{
			Pending: fmt.Sprintf("Service %s to get its load balancer", service.Name),
			Fix:     fmt.Sprintf("See why with `kubectl -n %s describe service %s`. %s", set.Namespace, service.Name, manualFix),
		}
	}
	for _, name := range address.DNSNames(service) {
		if !resolvesTo(ctx, dns, name, ingress) {
			return workload.Wait{
				Pending: fmt.Sprintf("the DNS record %s to point to %s", name, ingress[0]),
				Fix:     "Check external-dns. If the worker's DNS server does not have that zone, set nameserver in its configuration. " + manualFix,
			}
		}
	}
	return workload.Wait{}
}

// resolvesTo reports whether a DNS name points to a load balancer. ingress has the load balancer's IP addresses or host
// names. A failed lookup counts as a record that does not exist yet.
func resolvesTo(ctx context.Context, dns workload.Resolver, name string, ingress []string) bool {
	resolved, _ := dns.LookupHost(ctx, name+".")
	return len(resolved) > 0 && slices.ContainsFunc(ingress, func(host string) bool {
		addresses := []string{host}
		if net.ParseIP(host) == nil {
			addresses, _ = dns.LookupHost(ctx, host+".")
		}
		return slices.ContainsFunc(addresses, func(a string) bool { return slices.Contains(resolved, a) })
	})
}

// ReadPodSetup reads all the Services of a namespace. It also reads the ConfigMaps, Secret keys and start-up scripts
// that the given StatefulSets use. A ConfigMap or a Secret that does not exist counts as empty.
func ReadPodSetup(ctx context.Context, c *kube.Client, namespace string, sets []*appsv1.StatefulSet) observed.PodSetup {
	services, err := c.Services(ctx, namespace)
	if err != nil {
		return observed.PodSetup{ReadErr: err}
	}
	setup := observed.PodSetup{Services: services,
		ConfigMaps: map[string]map[string]string{}, Scripts: map[string]string{}, SecretKeys: map[string][]string{}}
	var configMaps []string
	for _, set := range sets {
		configMaps = append(configMaps, brokeronly.ConfigMapsOf(&set.Spec.Template.Spec)...)
		for _, name := range mountedSecrets(&set.Spec.Template.Spec) {
			data, err := c.Secret(ctx, namespace, name)
			setup.SecretKeys[name], setup.ReadErr = slices.Sorted(maps.Keys(data)), errors.Join(setup.ReadErr, kube.IgnoreNotFound(err))
			if name == configurator.SecretOf(&set.Spec.Template.Spec) {
				setup.Scripts[name] = string(data[configurator.ScriptKey])
			}
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(configMaps))) {
		data, err := c.ConfigMap(ctx, namespace, name)
		setup.ConfigMaps[name], setup.ReadErr = data, errors.Join(setup.ReadErr, kube.IgnoreNotFound(err))
	}
	return setup
}
