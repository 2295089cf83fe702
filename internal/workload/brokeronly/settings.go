package brokeronly

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

var (
	propertyLine = regexp.MustCompile(`(?m)^([ \t]*)([a-z.]+)([ \t]*[=:][ \t]*)(.*?)([ \t\r]*)$`)
	// settingVariable matches the variables that stand for a setting: KAFKA_PROCESS_ROLES, or Bitnami's
	// KAFKA_CFG_PROCESS_ROLES.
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

// checkBrokerOnly fails unless the pods are sure to start as brokers only. Its errors complete a sentence about the
// StatefulSet.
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
