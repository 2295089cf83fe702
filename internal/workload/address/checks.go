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

// endpoint is one broker's address on one listener. Its Name is the listener's name, and its Pod.Name is the pod's
// name.
type endpoint struct {
	Broker
	Listener
}

// endpointsByListener groups the brokers' outside addresses by listener.
func (s Set) endpointsByListener() (all [][]endpoint) {
	for _, broker := range s.Brokers {
		for _, listener := range broker.outsideListeners() {
			i := slices.IndexFunc(all, func(endpoints []endpoint) bool { return endpoints[0].Name == listener.Name })
			if i < 0 {
				i, all = len(all), append(all, nil)
			}
			all[i] = append(all[i], endpoint{broker, listener})
		}
	}
	return all
}

// HasOutsideListener reports whether any broker advertises an address for clients outside the Kubernetes network.
func (s Set) HasOutsideListener() bool { return len(s.endpointsByListener()) > 0 }

// CheckNewBroker lists the problems that would keep clients from reaching a new broker, even once the given Services
// exist.
func (s Set) CheckNewBroker(pod Pod, services []corev1.Service) []Problem {
	problems := s.checkSecretKeys(pod)
	for _, endpoints := range s.endpointsByListener() {
		if problem := s.checkListener(endpoints, pod, services); problem != nil {
			problems = append(problems, *problem)
		}
	}
	return problems
}

// checkListener predicts a new pod's address on one listener, from the existing brokers' endpoints. It returns nil if
// that address would work.
func (s Set) checkListener(endpoints []endpoint, pod Pod, services []corev1.Service) *Problem {
	var hosts, ports []sample
	for _, e := range endpoints {
		hosts, ports = append(hosts, sample{e.Pod, e.Host}), append(ports, sample{e.Pod, fmt.Sprint(e.Port)})
	}
	first := endpoints[0]
	allEndpoints := func(predicate func(endpoint) bool) bool {
		return !slices.ContainsFunc(endpoints, func(e endpoint) bool { return !predicate(e) })
	}
	host, hostHasPattern := extrapolate(hosts, pod)
	port, _ := extrapolate(ports, pod)
	switch {
	case s.configurationListsPerBroker(hosts) || s.configurationListsPerBroker(ports):
		return cmp.Or(s.checkListVariable(hosts, pod), s.checkListVariable(ports, pod), &Problem{
			Message: fmt.Sprintf("the brokers' configuration lists an address or a port for each of them on listener %s, such as %s, "+
				"and Decant cannot tell whether the surge broker %s has one", first.Name, first.address(), pod.Name),
			Fix: fmt.Sprintf("Add an entry for %s to that list, with a way for clients to reach it.", pod.Name),
		})
	case allEndpoints(s.readsHostFromService) || allEndpoints(s.readsHostFromNode):
		return nil
	case hostHasPattern && len(hosts) > 1 && allEqual(hosts):
		if allEndpoints(s.hasPortFromService) {
			return nil
		}
		return &Problem{
			Message: fmt.Sprintf("clients reach all brokers at %s on listener %s, each on its own port, "+
				"and Decant cannot open a port there for the surge broker %s", host, first.Name, pod.Name),
			Fix: fmt.Sprintf("Forward %s to pod %s.", strings.TrimSuffix(host+":"+port, ":"), pod.Name),
		}
	case hostHasPattern && host != first.Host:
		if i := slices.IndexFunc(services, func(service corev1.Service) bool { return isAddressOf(host, &service) }); i >= 0 {
			return checkLateDNSRecord(host, &services[i], pod)
		}
		return &Problem{
			Message: fmt.Sprintf("the surge broker %s would advertise %s on listener %s, and nothing in Kubernetes creates that DNS record",
				pod.Name, host, first.Name),
			Fix: fmt.Sprintf("Add a DNS record for %s that points to %s, and check it with `dig +short %[1]s`.",
				host, s.dnsTarget(first, pod, services)),
		}
	}
	return &Problem{
		Message: fmt.Sprintf("%s advertises %s on listener %s, and Decant cannot tell what the surge broker %s would advertise there",
			first.Pod.Name, first.address(), first.Name, pod.Name),
		Fix: fmt.Sprintf("Give %s an address on that listener that clients can reach.", pod.Name),
	}
}

// checkLateDNSRecord reports a problem if host is a DNS record that external-dns manages for a Service without a load
// balancer. Such a record points to the pod or to its node, so it cannot exist before the pod runs.
func checkLateDNSRecord(host string, service *corev1.Service, pod Pod) *Problem {
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer || !slices.Contains(DNSNames(service), strings.TrimSuffix(host, ".")) {
		return nil
	}
	return &Problem{
		Message: fmt.Sprintf("the surge broker %s would advertise %s, a record that external-dns may create only once the pod runs "+
			"and already leads partitions", pod.Name, host),
		Fix: fmt.Sprintf("Give each broker a load balancer, or add a DNS record for %s that points to the node on which %s will run, "+
			"and check it with `dig +short %[1]s`.", host, pod.Name),
	}
}

var listVariable = regexp.MustCompile(`(?m)^(\w+)=(\S+,\S+)$`)

// checkListVariable reports a problem if an environment variable lists one value for each broker, in ordinal order, and
// has no value for the new pod. Bitnami's chart sets such variables.
func (s Set) checkListVariable(samples []sample, pod Pod) *Problem {
	for _, match := range listVariable.FindAllStringSubmatch(s.Configuration, -1) {
		entries := strings.Split(match[2], ",")
		differs := func(one sample) bool { return int(one.Ordinal) >= len(entries) || entries[one.Ordinal] != one.value }
		if len(entries) <= int(pod.Ordinal) && !slices.ContainsFunc(samples, differs) {
			return &Problem{
				Message: fmt.Sprintf("the variable %s lists one value for each broker (%s), and the surge broker %s would start with none",
					match[1], match[2], pod.Name),
				Fix: fmt.Sprintf("Add the broker through its chart: raise the replicas to %d, and add an entry for each new broker "+
					"to the chart value that sets %s. The plan then needs no surge broker.", pod.Ordinal+1, match[1]),
				PreventsStart: true,
			}
		}
	}
	return nil
}

// checkSecretKeys reports a problem for each Secret that has a key for every broker, such as
// kafka-broker-0.keystore.jks, but no key for the new pod.
func (s Set) checkSecretKeys(pod Pod) (problems []Problem) {
	if len(s.Brokers) < 2 {
		return nil
	}
	words := strings.Split(pod.Name, "-")
	suffix := func(ordinal int32) string { return fmt.Sprintf("%s-%d", words[len(words)-2], ordinal) }
	firstBrokerSuffix := regexp.MustCompile(regexp.QuoteMeta(suffix(s.Brokers[0].Ordinal)) + `(\D|$)`)
	for _, secret := range slices.Sorted(maps.Keys(s.SecretKeys)) {
		keys := s.SecretKeys[secret]
		var missing []string
		for _, key := range keys {
			keyOf := func(ordinal int32) string { return firstBrokerSuffix.ReplaceAllString(key, suffix(ordinal)+"$1") }
			lacks := func(broker Broker) bool { return !slices.Contains(keys, keyOf(broker.Ordinal)) }
			if !slices.ContainsFunc(s.Brokers, lacks) && !slices.Contains(keys, keyOf(pod.Ordinal)) {
				missing = append(missing, keyOf(pod.Ordinal))
			}
		}
		if len(missing) > 0 {
			problems = append(problems, Problem{
				Message: fmt.Sprintf("Secret %s has keys for each broker, and none for the surge broker %s", secret, pod.Name),
				Fix: fmt.Sprintf("Add %s to that Secret. A certificate among them must be valid for the pod's name, %s.",
					strings.Join(missing, " and "), pod.Name),
				PreventsStart: true,
			})
		}
	}
	return problems
}

// dnsTarget describes what a new broker's DNS record must point to, given an existing broker as an example.
func (s Set) dnsTarget(example endpoint, pod Pod, services []corev1.Service) string {
	if i := slices.IndexFunc(services, func(service corev1.Service) bool { return service.Spec.Type == corev1.ServiceTypeLoadBalancer }); i >= 0 {
		if ingress := LoadBalancerAddresses(&services[i]); len(ingress) > 0 {
			return ingress[0]
		}
		return fmt.Sprintf("the address of Service %s, which you first create with `%s`", services[i].Name, createCommand(services[i]))
	}
	if s.isReachedThroughNode(example) {
		return "the node on which " + pod.Name + " will run"
	}
	return fmt.Sprintf("whatever forwards it to pod %s, as %s is forwarded to %s", pod.Name, example.Host, example.Pod.Name)
}

// configurationListsPerBroker reports whether the configuration literally contains different values for different brokers.
func (s Set) configurationListsPerBroker(samples []sample) bool {
	values := slices.Compact(slices.Sorted(slices.Values(valuesOf(samples))))
	return len(slices.DeleteFunc(values, func(value string) bool { return !s.configurationContains(value) })) > 1
}

// readsHostFromService reports whether the broker seems to look up its host when it starts: the host is an address of
// the broker's own Service, and is not hard-coded in the configuration.
func (s Set) readsHostFromService(e endpoint) bool {
	return !s.configurationContains(e.Host) && slices.ContainsFunc(s.perPodServicesOf(e.Broker), func(service *corev1.Service) bool {
		return e.Host == service.Spec.ClusterIP || slices.Contains(LoadBalancerAddresses(service), e.Host)
	})
}

// readsHostFromNode reports whether the broker advertises the address of whichever node it starts on.
func (s Set) readsHostFromNode(e endpoint) bool {
	return e.isNodeAddress(e.Host) && !s.configurationContains(e.Host)
}

func (s Set) hasPortFromService(e endpoint) bool {
	return slices.ContainsFunc(s.perPodServicesOf(e.Broker), func(service *corev1.Service) bool {
		return slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
			return port.NodePort == e.Port || port.Port == e.Port && isAddressOf(e.Host, service)
		})
	})
}

// isReachedThroughNode reports whether clients can reach the broker's advertised port only through the node that the
// broker runs on.
func (s Set) isReachedThroughNode(e endpoint) bool {
	own := s.perPodServicesOf(e.Broker)
	if slices.ContainsFunc(own, func(service *corev1.Service) bool { return isAddressOf(e.Host, service) }) {
		return false
	}
	for _, container := range e.PodObject.Spec.Containers {
		if slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.HostPort == e.Port }) {
			return true
		}
	}
	for i := range s.Services {
		service := &s.Services[i]
		opens := slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.NodePort == e.Port })
		if opens && selects(service, e.PodObject) && service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
			return true
		}
	}
	return e.PodObject.Spec.HostNetwork
}

// CheckMachineChange lists the addresses that would stop working if the named broker's pod moved to another machine.
func (s Set) CheckMachineChange(pod string) (problems []Problem) {
	for _, e := range slices.Concat(s.endpointsByListener()...) {
		switch {
		case e.Pod.Name != pod || s.readsHostFromNode(e):
		case e.isNodeAddress(e.Host):
			problems = append(problems, Problem{
				Message: fmt.Sprintf("the broker is configured to advertise %s on listener %s, "+
					"which is the address of the machine that it is leaving", e.Host, e.Name),
				Fix: "Configure the broker to advertise the address of whichever node it runs on, or a load balancer's.",
			})
		case s.isReachedThroughNode(e):
			problems = append(problems, Problem{
				Message: fmt.Sprintf("clients reach the broker at %s on listener %s, which works only while %s points to "+
					"the node that the pod runs on", e.address(), e.Name, e.Host),
				Fix: fmt.Sprintf("Give each broker a load balancer, or make the DNS record %s follow the node of pod %s "+
					"and check it with `dig +short %[1]s`.", e.Host, pod),
			})
		}
	}
	return problems
}

func (e endpoint) address() string { return net.JoinHostPort(e.Host, fmt.Sprint(e.Port)) }
