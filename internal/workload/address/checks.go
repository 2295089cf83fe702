package address

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// use is one broker's address on a listener. Its Name is the listener's.
type use struct {
	Broker
	Listener
}

// listeners groups the brokers' outside addresses by listener.
func (s Set) listeners() [][]use {
	var all [][]use
	for _, broker := range s.Brokers {
		for _, listener := range broker.outside() {
			i := slices.IndexFunc(all, func(uses []use) bool { return uses[0].Name == listener.Name })
			if i < 0 {
				i, all = len(all), append(all, nil)
			}
			all[i] = append(all[i], use{broker, listener})
		}
	}
	return all
}

// HasOutsideListener reports whether any broker that was asked advertises an address that is not its pod's own.
func (s Set) HasOutsideListener() bool { return len(s.listeners()) > 0 }

// CheckNew lists what clients would lack to reach a further broker, once it has the given Services.
func (s Set) CheckNew(pod Pod, services []corev1.Service) []Gap {
	gaps := s.missingKeys(pod)
	for _, uses := range s.listeners() {
		if gap := s.checkListener(uses, pod, services); gap != nil {
			gaps = append(gaps, *gap)
		}
	}
	return gaps
}

func (s Set) checkListener(uses []use, pod Pod, services []corev1.Service) *Gap {
	var hosts, ports []sample
	for _, u := range uses {
		hosts, ports = append(hosts, sample{u.Pod, u.Host}), append(ports, sample{u.Pod, fmt.Sprint(u.Port)})
	}
	first := uses[0]
	all := func(holds func(use) bool) bool {
		return !slices.ContainsFunc(uses, func(u use) bool { return !holds(u) })
	}
	host, hostFollows := next(hosts, pod)
	port, _ := next(ports, pod)
	switch {
	case s.lists(hosts) || s.lists(ports):
		return cmp.Or(s.shortList(hosts, pod), s.shortList(ports, pod), &Gap{
			Message: fmt.Sprintf("the brokers' configuration lists an address or a port for each of them on listener %s, such as %s, and Decant cannot tell that the surge broker %s has one", first.Name, first.address(), pod.Name),
			Fix:     fmt.Sprintf("Add an entry for %s to that list, with a way for clients to reach it.", pod.Name),
		})
	case all(s.readsHostFromService) || all(s.readsHostFromNode):
		return nil
	case hostFollows && len(hosts) > 1 && allEqual(hosts):
		if all(s.hasPortFromService) {
			return nil
		}
		return &Gap{
			Message: fmt.Sprintf("clients reach all brokers at %s on listener %s, each by a port of its own, and Decant cannot open a port there for the surge broker %s", host, first.Name, pod.Name),
			Fix:     fmt.Sprintf("Forward %s to pod %s.", strings.TrimSuffix(host+":"+port, ":"), pod.Name),
		}
	case hostFollows && host != first.Host:
		if i := slices.IndexFunc(services, func(service corev1.Service) bool { return leadsTo(host, &service) }); i >= 0 {
			return lateRecord(host, &services[i], pod)
		}
		return &Gap{
			Message: fmt.Sprintf("the surge broker %s would advertise %s on listener %s, and nothing in Kubernetes makes that DNS record", pod.Name, host, first.Name),
			Fix:     fmt.Sprintf("Add a DNS record for %s that points to %s, and check it with `dig +short %[1]s`.", host, s.targetOf(first, pod, services)),
		}
	}
	return &Gap{
		Message: fmt.Sprintf("%s advertises %s on listener %s, and Decant cannot tell what the surge broker %s would advertise there", first.Pod.Name, first.address(), first.Name, pod.Name),
		Fix:     fmt.Sprintf("Give %s an address on that listener that clients can reach.", pod.Name),
	}
}

// lateRecord is for a name that external-dns keeps for a Service without a load balancer. Such a record points to the pod or to its node.
func lateRecord(host string, service *corev1.Service, pod Pod) *Gap {
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer || !slices.Contains(DNSNames(service), strings.TrimSuffix(host, ".")) {
		return nil
	}
	return &Gap{
		Message: fmt.Sprintf("the surge broker %s would advertise %s, a record that external-dns may make only once the pod runs and leads partitions", pod.Name, host),
		Fix:     fmt.Sprintf("Give each broker a load balancer, or add a DNS record for %s that points to the node on which %s will run, and check it with `dig +short %[1]s`.", host, pod.Name),
	}
}

var listVariable = regexp.MustCompile(`(?m)^(\w+)=(\S+,\S+)$`)

// shortList finds a variable that has the brokers' values in the order of their ordinals, as in Bitnami's chart, and ends before the pod's.
func (s Set) shortList(samples []sample, pod Pod) *Gap {
	for _, match := range listVariable.FindAllStringSubmatch(s.Configuration, -1) {
		entries := strings.Split(match[2], ",")
		differs := func(one sample) bool { return int(one.Ordinal) >= len(entries) || entries[one.Ordinal] != one.value }
		if len(entries) <= int(pod.Ordinal) && !slices.ContainsFunc(samples, differs) {
			return &Gap{
				Message: fmt.Sprintf("the variable %s lists one value for each broker (%s), and the surge broker %s would start with none", match[1], match[2], pod.Name),
				Fix: fmt.Sprintf("Add the broker through its chart: raise the replicas to %d, and give the value that sets %s as many entries. The plan then needs no surge broker.",
					pod.Ordinal+1, match[1]),
				PreventsStart: true,
			}
		}
	}
	return nil
}

// missingKeys finds the Secrets that have a key for each broker, such as kafka-broker-0.keystore.jks, and none for a further one.
func (s Set) missingKeys(pod Pod) (gaps []Gap) {
	if len(s.Brokers) < 2 {
		return nil
	}
	words := strings.Split(pod.Name, "-")
	suffix := func(ordinal int32) string { return fmt.Sprintf("%s-%d", words[len(words)-2], ordinal) }
	first := regexp.MustCompile(regexp.QuoteMeta(suffix(s.Brokers[0].Ordinal)) + `(\D|$)`)
	for _, secret := range slices.Sorted(maps.Keys(s.SecretKeys)) {
		keys := s.SecretKeys[secret]
		var missing []string
		for _, key := range keys {
			keyOf := func(ordinal int32) string { return first.ReplaceAllString(key, suffix(ordinal)+"$1") }
			lacks := func(broker Broker) bool { return !slices.Contains(keys, keyOf(broker.Ordinal)) }
			if !slices.ContainsFunc(s.Brokers, lacks) && !slices.Contains(keys, keyOf(pod.Ordinal)) {
				missing = append(missing, keyOf(pod.Ordinal))
			}
		}
		if len(missing) > 0 {
			gaps = append(gaps, Gap{
				Message:       fmt.Sprintf("Secret %s has keys for each broker, and none for the surge broker %s", secret, pod.Name),
				Fix:           fmt.Sprintf("Add %s to that Secret. A certificate among them must be valid for the pod's name, %s.", strings.Join(missing, " and "), pod.Name),
				PreventsStart: true,
			})
		}
	}
	return gaps
}

// targetOf says what the DNS record of a further broker must point to.
func (s Set) targetOf(like use, pod Pod, services []corev1.Service) string {
	if i := slices.IndexFunc(services, func(service corev1.Service) bool { return service.Spec.Type == corev1.ServiceTypeLoadBalancer }); i >= 0 {
		if ingress := Ingress(&services[i]); len(ingress) > 0 {
			return ingress[0]
		}
		return fmt.Sprintf("the address of Service %s, which you first create with `%s`", services[i].Name, createCommand(services[i]))
	}
	if s.entersByNode(like) {
		return "the node on which " + pod.Name + " will run"
	}
	return fmt.Sprintf("whatever forwards it to pod %s, as %s is forwarded to %s", pod.Name, like.Host, like.Pod.Name)
}

// lists reports whether the configuration writes out different values for different brokers.
func (s Set) lists(samples []sample) bool {
	values := slices.Compact(slices.Sorted(slices.Values(valuesOf(samples))))
	return len(slices.DeleteFunc(values, func(value string) bool { return !s.spellsOut(value) })) > 1
}

// readsHostFromService is true of a broker that looks its Service's address up when it starts.
func (s Set) readsHostFromService(u use) bool {
	return !s.spellsOut(u.Host) && slices.ContainsFunc(s.servicesOf(u.Broker), func(service *corev1.Service) bool {
		return u.Host == service.Spec.ClusterIP || slices.Contains(Ingress(service), u.Host)
	})
}

// readsHostFromNode is true of a broker that advertises the address of whichever node it starts on.
func (s Set) readsHostFromNode(u use) bool { return u.isOnHost(u.Host) && !s.spellsOut(u.Host) }

func (s Set) hasPortFromService(u use) bool {
	return slices.ContainsFunc(s.servicesOf(u.Broker), func(service *corev1.Service) bool {
		return slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
			return port.NodePort == u.Port || port.Port == u.Port && leadsTo(u.Host, service)
		})
	})
}

// entersByNode reports whether the advertised port leads to this broker only on its own node.
func (s Set) entersByNode(u use) bool {
	own := s.servicesOf(u.Broker)
	if slices.ContainsFunc(own, func(service *corev1.Service) bool { return leadsTo(u.Host, service) }) {
		return false
	}
	for _, container := range u.Object.Spec.Containers {
		if slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.HostPort == u.Port }) {
			return true
		}
	}
	for i := range s.Services {
		service := &s.Services[i]
		opens := slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.NodePort == u.Port })
		if opens && selects(service, u.Object) && service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
			return true
		}
	}
	return u.Object.Spec.HostNetwork
}

// CheckMove lists the addresses at which clients would lose the named broker if its pod moved to another machine.
func (s Set) CheckMove(pod string) []Gap {
	var gaps []Gap
	for _, u := range slices.Concat(s.listeners()...) {
		switch {
		case u.Pod.Name != pod || s.readsHostFromNode(u):
		case u.isOnHost(u.Host):
			gaps = append(gaps, Gap{
				Message: fmt.Sprintf("its configuration has it advertise %s on listener %s, which is the address of the machine that it is leaving", u.Host, u.Name),
				Fix:     "Have the broker advertise the address of whichever node it runs on, or a load balancer's.",
			})
		case s.entersByNode(u):
			gaps = append(gaps, Gap{
				Message: fmt.Sprintf("clients reach it at %s on listener %s, which works only while %s points to the node that the pod runs on", u.address(), u.Name, u.Host),
				Fix: fmt.Sprintf("Give each broker a load balancer, or make the DNS record %s follow the node of pod %s and check it with `dig +short %[1]s`.",
					u.Host, pod),
			})
		}
	}
	return gaps
}

func (u use) address() string { return net.JoinHostPort(u.Host, fmt.Sprint(u.Port)) }
