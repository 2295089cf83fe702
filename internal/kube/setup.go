package kube

import (
	"context"
	"errors"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/workload/brokeronly"
	"github.com/decant/decant/internal/workload/configurator"
)

// ReadSetup reads a namespace's Services, and the ConfigMaps, the Secrets' keys and the start-up scripts of some StatefulSets there. One that does not exist counts as empty.
func (c *Client) ReadSetup(ctx context.Context, namespace string, sets []*appsv1.StatefulSet) observed.Setup {
	services, err := listAll[corev1.Service](ctx, c.api.CoreV1().Services(namespace).List, metav1.ListOptions{})
	if err != nil {
		return observed.Setup{Err: err}
	}
	setup := observed.Setup{Services: services, ConfigMaps: map[string]map[string]string{}, Scripts: map[string]string{}, SecretKeys: map[string][]string{}}
	var configMaps []string
	for _, set := range sets {
		configMaps = append(configMaps, brokeronly.ConfigMapsOf(&set.Spec.Template.Spec)...)
		for _, name := range plan.MountedSecrets(&set.Spec.Template.Spec) {
			data, err := c.Secret(ctx, namespace, name)
			setup.SecretKeys[name], setup.Err = slices.Sorted(maps.Keys(data)), errors.Join(setup.Err, ignoreNotFound(err))
			if name == configurator.SecretOf(&set.Spec.Template.Spec) {
				setup.Scripts[name] = string(data[configurator.Key])
			}
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(configMaps))) {
		data, err := c.ConfigMap(ctx, namespace, name)
		setup.ConfigMaps[name], setup.Err = data, errors.Join(setup.Err, ignoreNotFound(err))
	}
	return setup
}
