// Package brokeronly makes a broker-only copy of a StatefulSet whose pods are both Kafka brokers and KRaft controllers.
// Surge brokers run in the copy, because scaling up the original would add a KRaft controller.
//
// The copy's pods keep the original's labels and headless Service, so the original's DNS names, certificates,
// NetworkPolicies and PodDisruptionBudget cover them. Their ordinals continue after the original's, so a Kafka node id
// that is derived from the ordinal is not taken.
package brokeronly

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/decant/decant/internal/model"
)

// maxNameLength limits the length of the copy's name. Kubernetes puts that name and a hash into a label, whose value is
// limited to 63 characters.
const maxNameLength = 52

// copyName returns the name of a StatefulSet's copy. It keeps the last word of the original's name, because Bitnami's
// start-up script derives the name of the headless Service from that word.
func copyName(original string) string {
	lastWordAt := strings.LastIndex(original, "-") + 1
	return original[:lastWordAt] + "surge-" + original[lastWordAt:]
}

// Copy returns a broker-only copy of a StatefulSet, with zero replicas, and the rewritten ConfigMaps that the copy
// uses. configMaps must have the data of each ConfigMap that the original's pods use, keyed by the ConfigMap's name.
func Copy(original *appsv1.StatefulSet, configMaps map[string]map[string]string) (*appsv1.StatefulSet, []corev1.ConfigMap, error) {
	set := &appsv1.StatefulSet{Spec: *original.Spec.DeepCopy()}
	set.Namespace, set.Name = original.Namespace, copyName(original.Name)
	if len(set.Name) > maxNameLength {
		return nil, nil, fmt.Errorf("the name %s would be too long", set.Name)
	}
	spec := &set.Spec
	start := cmp.Or(spec.Ordinals, &appsv1.StatefulSetOrdinals{}).Start + *spec.Replicas
	spec.Ordinals, spec.Replicas, spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetOrdinals{Start: start}, new(int32(0)), nil
	metav1.SetMetaDataLabel(&set.ObjectMeta, model.CopyOfLabel, original.Name)
	metav1.SetMetaDataLabel(&spec.Template.ObjectMeta, model.CopyOfLabel, original.Name)
	spec.Selector = metav1.AddLabelToSelector(spec.Selector, model.CopyOfLabel, original.Name)

	pod := &spec.Template.Spec
	rewriter := newRewriter(pod, configMaps)
	var copies []corev1.ConfigMap
	for _, name := range ConfigMapsOf(pod) {
		if data := rewriter.rewriteConfigMap(configMaps[name]); !maps.Equal(data, configMaps[name]) {
			copies = append(copies, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, Name: name + "-surge"}, Data: data})
			for _, reference := range configMapReferences(pod) {
				if reference.Name == name {
					reference.Name += "-surge"
				}
			}
		}
	}
	for _, container := range containersOf(pod) {
		rewriter.rewriteContainer(container)
	}
	if err := rewriter.checkBrokerOnly(); err != nil {
		return nil, nil, err
	}
	for _, container := range containersOf(pod) {
		removeControllerPorts(container, rewriter.controllerPorts, rewriter.brokerPort)
	}
	return set, copies, nil
}

// ConfigMapsOf names the ConfigMaps that a pod mounts or takes variables from.
func ConfigMapsOf(pod *corev1.PodSpec) []string {
	var names []string
	for _, reference := range configMapReferences(pod) {
		names = append(names, reference.Name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func configMapReferences(pod *corev1.PodSpec) (references []*corev1.LocalObjectReference) {
	for _, volume := range pod.Volumes {
		if volume.ConfigMap != nil {
			references = append(references, &volume.ConfigMap.LocalObjectReference)
		}
	}
	for _, container := range containersOf(pod) {
		for _, source := range container.EnvFrom {
			if source.ConfigMapRef != nil {
				references = append(references, &source.ConfigMapRef.LocalObjectReference)
			}
		}
	}
	return references
}

func containersOf(pod *corev1.PodSpec) (containers []*corev1.Container) {
	for _, list := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range list {
			containers = append(containers, &list[i])
		}
	}
	return containers
}

// removeControllerPorts removes the KRaft controller's ports from a container. A TCP probe of such a port is changed to
// probe brokerPort.
func removeControllerPorts(container *corev1.Container, controllerPorts []int32, brokerPort int32) {
	var removedNames []intstr.IntOrString
	container.Ports = slices.DeleteFunc(container.Ports, func(port corev1.ContainerPort) bool {
		if slices.Contains(controllerPorts, port.ContainerPort) {
			removedNames = append(removedNames, intstr.FromString(port.Name))
		}
		return slices.Contains(controllerPorts, port.ContainerPort)
	})
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
		socket := cmp.Or(probe, &corev1.Probe{}).TCPSocket
		if socket != nil && (slices.Contains(removedNames, socket.Port) || slices.Contains(controllerPorts, socket.Port.IntVal)) {
			socket.Port = intstr.FromInt32(brokerPort)
		}
	}
}

var (
	propertyLine = regexp.MustCompile(`(?m)^([ \t]*)([a-z.]+)([ \t]*[=:][ \t]*)(.*?)([ \t\r]*)$`)
	// settingVariable matches a variable such as KAFKA_PROCESS_ROLES, or Bitnami's KAFKA_CFG_PROCESS_ROLES.
	settingVariable = regexp.MustCompile(`^KAFKA_(?:CFG_)?([A-Z_]+)$`)
	// setsRoles matches a script that could override process.roles.
	setsRoles = regexp.MustCompile(`process\.roles|PROCESS_ROLES=`)
	// joinsQuorum matches the variables that make Bitnami's image format the disk for a controller.
	joinsQuorum = regexp.MustCompile(`^KAFKA_INITIAL_CONTROLLERS`)
)

// rewriter removes the controller role from Kafka's settings, in environment variables and in properties files.
type rewriter struct {
	controllerListeners []string
	// rewritten has the names of the settings that were changed.
	rewritten         map[string]bool
	rolesSetElsewhere bool
	controllerPorts   []int32
	brokerPort        int32
}

func newRewriter(pod *corev1.PodSpec, configMaps map[string]map[string]string) *rewriter {
	r := &rewriter{rewritten: map[string]bool{}}
	collect := func(key, value string) string {
		if key == "controller.listener.names" {
			r.controllerListeners = append(r.controllerListeners, strings.Split(strings.ReplaceAll(value, " ", ""), ",")...)
		}
		return value
	}
	for _, data := range configMaps {
		mapSettings(data, collect)
	}
	for _, container := range containersOf(pod) {
		for _, env := range container.Env {
			collect(settingOfVariable(env.Name), env.Value)
		}
	}
	return r
}

// settingOfVariable returns the Kafka setting that an environment variable stands for, or "".
func settingOfVariable(name string) string {
	if match := settingVariable.FindStringSubmatch(name); match != nil {
		return strings.ToLower(strings.ReplaceAll(match[1], "_", "."))
	}
	return ""
}

func isProperties(file string) bool { return strings.HasSuffix(file, ".properties") }

// mapSettings returns a copy of a ConfigMap's data in which every setting has been passed through change.
func mapSettings(data map[string]string, change func(key, value string) string) map[string]string {
	changed := maps.Clone(data)
	for _, name := range slices.Sorted(maps.Keys(data)) {
		if !isProperties(name) {
			changed[name] = change(settingOfVariable(name), data[name])
			continue
		}
		changed[name] = propertyLine.ReplaceAllStringFunc(data[name], func(line string) string {
			part := propertyLine.FindStringSubmatch(line)
			return part[1] + part[2] + part[3] + change(part[2], part[4]) + part[5]
		})
	}
	return changed
}

func (r *rewriter) rewriteConfigMap(data map[string]string) map[string]string {
	for name, text := range data {
		r.rolesSetElsewhere = r.rolesSetElsewhere || !isProperties(name) && setsRoles.MatchString(text)
	}
	return mapSettings(data, r.rewriteSetting)
}

func (r *rewriter) rewriteContainer(container *corev1.Container) {
	r.rolesSetElsewhere = r.rolesSetElsewhere || slices.ContainsFunc(slices.Concat(container.Command, container.Args), setsRoles.MatchString)
	container.Env = slices.DeleteFunc(container.Env, func(env corev1.EnvVar) bool { return joinsQuorum.MatchString(env.Name) })
	for i, env := range container.Env {
		if env.ValueFrom == nil {
			container.Env[i].Value = r.rewriteSetting(settingOfVariable(env.Name), env.Value)
		} else if settingOfVariable(env.Name) == "process.roles" {
			r.rolesSetElsewhere = true
		}
	}
}

func (r *rewriter) rewriteSetting(key, value string) string {
	switch key {
	case "process.roles":
		r.rewritten[key] = true
		return "broker"
	case "listeners", "advertised.listeners":
		var kept []string
		for listener := range strings.SplitSeq(value, ",") {
			name, _, _ := strings.Cut(strings.TrimSpace(listener), "://")
			port, _ := strconv.ParseInt(strings.TrimSpace(listener[strings.LastIndex(listener, ":")+1:]), 10, 32)
			if slices.Contains(r.controllerListeners, name) {
				r.rewritten[key], r.controllerPorts = true, append(r.controllerPorts, int32(port))
				continue
			}
			kept = append(kept, listener)
			if key == "listeners" && r.brokerPort == 0 {
				r.brokerPort = int32(port)
			}
		}
		return strings.Join(kept, ",")
	}
	return value
}

// checkBrokerOnly fails unless the copy's pods are sure to start as brokers only. Its errors continue a sentence about
// the original StatefulSet.
func (r *rewriter) checkBrokerOnly() error {
	switch {
	case r.rolesSetElsewhere:
		return errors.New("a script or another object sets process.roles")
	case !r.rewritten["process.roles"]:
		return errors.New("process.roles is set in none of its variables and ConfigMaps")
	case !r.rewritten["listeners"] || r.brokerPort == 0:
		return errors.New("its variables and ConfigMaps do not list the broker's and the controller's listeners")
	}
	return nil
}
