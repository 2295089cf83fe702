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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/internal/workload/brokeronly"
	"github.com/decant/decant/internal/workload/configurator"
	"github.com/decant/decant/upgrade"
)

// PrepareMembers works from the live objects, so that neither a script nor a configuration enters a history.
func (s statefulSet) PrepareMembers(ctx context.Context, surge model.Surge) (workload.Wait, error) {
	objects, err := s.Kube.Read(ctx, kube.Scope{Namespace: s.namespace})
	if err != nil {
		return workload.Wait{}, err
	}
	modelName := cmp.Or(surge.CopyOf, s.name)
	original := objects.StatefulSet(s.namespace, modelName)
	if original == nil {
		return workload.Wait{}, &kube.InterferenceError{Subject: s.namespace + "/" + modelName, Change: "this StatefulSet is gone", Fix: "Put it back, or abort."}
	}
	setup := ReadSetup(ctx, s.Kube, s.namespace, []*appsv1.StatefulSet{original})
	if setup.Err != nil {
		return workload.Wait{}, setup.Err
	}
	if surge.CopyOf != "" {
		if err := s.createCopy(ctx, original, setup); err != nil {
			return workload.Wait{}, err
		}
	}
	if surge.ScriptSecret != "" {
		pods := int(inventory.OrdinalOf(surge.Pods[len(surge.Pods)-1])) + 1
		if err := s.Kube.ExtendScript(ctx, s.Owner, s.Cluster, kube.NeededBy{StatefulSet: s.name}, surge.ScriptSecret, pods); err != nil {
			return workload.Wait{}, err
		}
	}
	// All the Services are created before any is waited for, since a load balancer can take minutes.
	var first workload.Wait
	addresses := plan.Addresses(objects, original, setup, nil)
	for i, pod := range surge.Pods {
		services, gaps := addresses.ServicesFor(address.Pod{Name: pod, Ordinal: inventory.OrdinalOf(pod)})
		if len(gaps) > 0 {
			return workload.Wait{Blockers: []upgrade.Blocker{{Reason: upgrade.ReasonAddress, Subject: s.namespace + "/" + pod, Message: gaps[0].Message, Fix: gaps[0].Fix}}}, nil
		}
		for _, service := range services {
			if service.UID == "" {
				if err := s.Kube.AddService(ctx, s.Owner, s.Cluster, kube.NeededBy{StatefulSet: s.name, Position: surge.From + int32(i)}, &service); err != nil {
					return workload.Wait{}, err
				}
			}
			if first.Over() {
				first = s.awaitReachable(ctx, original, &service)
			}
		}
	}
	return first, nil
}

func (s statefulSet) createCopy(ctx context.Context, original *appsv1.StatefulSet, setup observed.Setup) error {
	set, configMaps, err := brokeronly.Copy(original, setup.ConfigMaps)
	if err != nil {
		return &kube.InterferenceError{Subject: inventory.NameOf(original), Change: "it has changed, and Decant can no longer make a broker-only copy of it: " + err.Error(), Fix: "Undo the change, or abort."}
	}
	metav1.SetMetaDataAnnotation(&set.Spec.Template.ObjectMeta, observed.MemberOf, s.Cluster.System+"/"+s.Cluster.Name)
	needed := kube.NeededBy{StatefulSet: set.Name}
	for _, configMap := range configMaps {
		if err := s.Kube.AddConfigMap(ctx, s.Owner, s.Cluster, needed, &configMap); err != nil {
			return err
		}
	}
	return s.Kube.AddStatefulSet(ctx, s.Owner, s.Cluster, set)
}

// awaitReachable waits for a Service's load balancer, and then for each of its DNS records to point there.
// A broker leads partitions as soon as it joins, so clients must be able to find it by then.
func (s statefulSet) awaitReachable(ctx context.Context, set *appsv1.StatefulSet, service *corev1.Service) workload.Wait {
	// The confirmation names the UID, so that none from an earlier upgrade holds for a new load balancer.
	confirmation := fmt.Sprintf("%s@%.8s", service.Name, service.UID)
	switch {
	case service.Spec.Type != corev1.ServiceTypeLoadBalancer || plan.Confirmed(set, confirmation):
		return workload.Wait{}
	case service.UID == "":
		return workload.Wait{Pending: fmt.Sprintf("Service %s to be created", service.Name)}
	}
	otherwise := "Or check it yourself, and confirm it with `" + plan.ConfirmCommand(set, confirmation) + "`."
	ingress := address.Ingress(service)
	if len(ingress) == 0 {
		return workload.Wait{
			Pending: fmt.Sprintf("Service %s to get its load balancer", service.Name),
			Fix:     fmt.Sprintf("See why with `kubectl -n %s describe service %s`. %s", s.namespace, service.Name, otherwise),
		}
	}
	for _, name := range address.DNSNames(service) {
		if !s.resolvesTo(ctx, name, ingress) {
			return workload.Wait{
				Pending: fmt.Sprintf("the DNS record %s to point to %s", name, ingress[0]),
				Fix:     "Check external-dns. If the worker's DNS server does not have that zone, set nameserver in its configuration. " + otherwise,
			}
		}
	}
	return workload.Wait{}
}

// resolvesTo takes a failed look-up for a record that is not there yet. A load balancer may itself have a name in place of an address.
func (s statefulSet) resolvesTo(ctx context.Context, name string, ingress []string) bool {
	found, _ := s.DNS.LookupHost(ctx, name+".")
	return len(found) > 0 && slices.ContainsFunc(ingress, func(host string) bool {
		addresses := []string{host}
		if net.ParseIP(host) == nil {
			addresses, _ = s.DNS.LookupHost(ctx, host+".")
		}
		return slices.ContainsFunc(addresses, func(a string) bool { return slices.Contains(found, a) })
	})
}

// ReadSetup reads a namespace's Services, and the ConfigMaps, the Secrets' keys and the start-up scripts of some StatefulSets there. One that does not exist counts as empty.
func ReadSetup(ctx context.Context, c *kube.Client, namespace string, sets []*appsv1.StatefulSet) observed.Setup {
	services, err := c.Services(ctx, namespace)
	if err != nil {
		return observed.Setup{Err: err}
	}
	setup := observed.Setup{Services: services, ConfigMaps: map[string]map[string]string{}, Scripts: map[string]string{}, SecretKeys: map[string][]string{}}
	var configMaps []string
	for _, set := range sets {
		configMaps = append(configMaps, brokeronly.ConfigMapsOf(&set.Spec.Template.Spec)...)
		for _, name := range plan.MountedSecrets(&set.Spec.Template.Spec) {
			data, err := c.Secret(ctx, namespace, name)
			setup.SecretKeys[name], setup.Err = slices.Sorted(maps.Keys(data)), errors.Join(setup.Err, kube.IgnoreNotFound(err))
			if name == configurator.SecretOf(&set.Spec.Template.Spec) {
				setup.Scripts[name] = string(data[configurator.Key])
			}
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(configMaps))) {
		data, err := c.ConfigMap(ctx, namespace, name)
		setup.ConfigMaps[name], setup.Err = data, errors.Join(setup.Err, kube.IgnoreNotFound(err))
	}
	return setup
}
