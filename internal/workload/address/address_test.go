package address

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

var surge = Pod{Name: "broker-3", Ordinal: 3}

// installation describes three brokers. In each text, # stands for the ordinal, and <a|b|c> for one value for each broker.
type installation struct {
	advertised, ownService, sharedService, configuration string
	hostPort                                             int32
}

func expand(text string, ordinal int) string {
	for {
		before, rest, found := strings.Cut(text, "<")
		if !found {
			return strings.ReplaceAll(text, "#", fmt.Sprint(ordinal))
		}
		choices, after, _ := strings.Cut(rest, ">")
		text = before + strings.Split(choices, "|")[ordinal] + after
	}
}

func serviceFrom(t *testing.T, manifest string) corev1.Service {
	var service corev1.Service
	require.NoError(t, yaml.UnmarshalStrict([]byte(manifest), &service))
	service.Namespace = "streaming"
	return service
}

func (in installation) set(t *testing.T) Set {
	set := Set{Configuration: in.configuration}
	for i := range 3 {
		name := fmt.Sprintf("broker-%d", i)
		broker := Broker{
			Pod: Pod{name, int32(i)},
			PodObject: &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: name, Labels: map[string]string{"app": "broker", appsv1.StatefulSetPodNameLabel: name}},
				Spec:       corev1.PodSpec{Subdomain: "headless", Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{HostPort: in.hostPort}}}}},
			},
			Node:       &corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: fmt.Sprintf("10.0.0.%d", i)}}}},
			Advertised: []Listener{{Name: "inside", Host: name + ".headless.streaming.svc.cluster.local.", Port: 9092}},
		}
		if in.advertised != "" {
			listener := Listener{Name: "outside"}
			_, err := fmt.Sscanf(strings.Replace(expand(in.advertised, i), ":", " ", 1), "%s %d", &listener.Host, &listener.Port)
			require.NoError(t, err)
			broker.Advertised = append(broker.Advertised, listener)
		}
		if set.Brokers = append(set.Brokers, broker); in.ownService != "" {
			set.Services = append(set.Services, serviceFrom(t, expand(in.ownService, i)))
		}
	}
	if in.sharedService != "" {
		set.Services = append(set.Services, serviceFrom(t, in.sharedService))
	}
	return set
}

func perPodService(metadata, spec string) string {
	return `{metadata: {` + metadata + `}, spec: {selector: {app: broker, statefulset.kubernetes.io/pod-name: broker-#}, ` + spec + `},
		status: {loadBalancer: {ingress: [{ip: 203.0.113.#}]}}}`
}

var (
	loadBalancer = perPodService(`name: lb-broker-#`, `type: LoadBalancer, clusterIP: 10.96.0.#, healthCheckNodePort: <30101|31877|30455>, ports: [{port: 9094, nodePort: 3100#}]`)
	withDNS      = strings.Replace(loadBalancer, "name: lb-broker-#", "name: lb-broker-#, annotations: {external-dns.alpha.kubernetes.io/hostname: broker-#.example.com}", 1)
	nodePorts    = perPodService(`name: broker-#-external`, `type: NodePort, ports: [{port: 9094, nodePort: <30101|31877|30455>}]`)
	oneNodePort  = `{metadata: {name: external}, spec: {type: NodePort, externalTrafficPolicy: Local, selector: {app: broker}, ports: [{port: 9094, nodePort: 31092}]}}`
)

func TestAddressGapsOfASurgeBrokerAndAMovedBroker(t *testing.T) {
	for name, c := range map[string]struct {
		installation
		surge, move string
	}{
		"only an internal listener":              {},
		"the Redpanda chart's bare pod names":    {installation: installation{advertised: "broker-#:31092", sharedService: oneNodePort}},
		"load balancers with external-dns":       {installation: installation{advertised: "broker-#.example.com:9094", ownService: withDNS}},
		"load balancers that the pod looks up":   {installation: installation{advertised: "203.0.113.#:9094", ownService: loadBalancer}},
		"Services by their names in the cluster": {installation: installation{advertised: "lb-broker-#.streaming.svc.cluster.local:9094", ownService: loadBalancer}},
		"node ports that the pod looks up":       {installation: installation{advertised: "10.0.0.#:<30101|31877|30455>", ownService: nodePorts}},
		"one name and node ports":                {installation: installation{advertised: "kafka.example.com:<30101|31877|30455>", ownService: nodePorts, configuration: "kafka.example.com"}},
		"the node's address and a computed port": {installation: installation{advertised: "10.0.0.#:3109#", configuration: "${HOST_IP}:$((31090 + ID))"}},
		"load balancers without external-dns":    {installation{advertised: "broker-#.example.com:9094", ownService: loadBalancer}, "broker-3.example.com that points to the address of Service lb-broker-3", ""},
		"a domain over a local node port": {
			installation{advertised: "broker-#.example.com:31092", sharedService: oneNodePort},
			"broker-3.example.com that points to the node on which broker-3 will run", "make the DNS record broker-1.example.com follow the node",
		},
		"a subdomain over a host port": {installation{advertised: "#.example.com:31092", hostPort: 31092}, "dig +short 3.example.com", "dig +short 1.example.com"},
		"an ingress by host name":      {installation{advertised: "b10#.example.com:443"}, "b103.example.com that points to whatever forwards it", ""},
		"a proxy by port":              {installation{advertised: "kafka.example.com:900#"}, "Forward kafka.example.com:9003 to pod broker-3", ""},
		"a list of load balancers": {
			installation{advertised: "203.0.113.#:9094", ownService: loadBalancer, configuration: "203.0.113.0,203.0.113.1,203.0.113.2"}, "Add an entry for broker-3", "",
		},
		"a list of node ports": {
			installation{advertised: "10.0.0.#:<30101|31877|30455>", ownService: nodePorts, configuration: "30101,31877,30455"}, "Add an entry for broker-3", "",
		},
		"a list of the nodes' addresses": {
			installation{advertised: "10.0.0.#:31092", sharedService: oneNodePort, configuration: `"10.0.0.0" "10.0.0.1" "10.0.0.2"`},
			"Add an entry for broker-3", "the address of the machine that it is leaving",
		},
		"a variable that ends before the surge broker": {
			installation{advertised: "10.0.0.#:<30101|31877|30455>", ownService: nodePorts, configuration: "EXTERNAL_ACCESS_PORTS_LIST=30101,31877,30455"},
			"raise the replicas to 4, and add an entry for each new broker to the chart value that sets EXTERNAL_ACCESS_PORTS_LIST", "",
		},
		"external-dns without a load balancer": {
			installation{advertised: "broker-#.example.com:9094", ownService: perPodService(`name: out-#, annotations: {external-dns.alpha.kubernetes.io/hostname: broker-#.example.com}`, `clusterIP: None`)},
			"may create only once the pod runs", "",
		},
		"names without a pattern": {installation{advertised: "<red|green|blue>.example.com:9094"}, "cannot tell what the surge broker", ""},
		"fixed addresses":         {installation{ownService: perPodService(`name: lb-#`, `type: LoadBalancer, loadBalancerIP: 203.0.113.#`)}, "spec.loadBalancerIP", ""},
		"addresses by annotation": {
			installation{ownService: perPodService(`name: lb-#, annotations: {metallb.io/loadBalancerIPs: 203.0.113.#}`, `type: LoadBalancer`)}, "metallb.io/loadBalancerIPs", "",
		},
		"the name is taken": {installation{ownService: loadBalancer, sharedService: `{metadata: {name: lb-broker-3}, spec: {selector: {app: web}}}`}, "Delete or rename Service lb-broker-3", ""},
	} {
		t.Run(name, func(t *testing.T) {
			set := c.set(t)
			services, problems := set.ServicesFor(surge)
			for expected, problems := range map[*string][]Problem{&c.surge: append(problems, set.CheckNewBroker(surge, services)...), &c.move: set.CheckMachineChange("broker-1")} {
				if *expected == "" {
					assert.Empty(t, problems)
				} else if assert.Len(t, problems, 1) {
					assert.Contains(t, problems[0].Message+problems[0].Fix, *expected)
				}
			}
		})
	}
}

func TestTheServiceOfASurgeBroker(t *testing.T) {
	const selector = `selector: {app: broker, statefulset.kubernetes.io/pod-name: broker-3}`
	for name, c := range map[string]struct{ existing, expected string }{
		"what Kubernetes allocated is left out": {
			withDNS, `{metadata: {name: lb-broker-3, annotations: {external-dns.alpha.kubernetes.io/hostname: broker-3.example.com}}, spec: {type: LoadBalancer, ports: [{port: 9094}], ` + selector + `}}`,
		},
		"named by ordinal": {perPodService(`name: outside-#`, `ports: [{port: 9094}]`), `{metadata: {name: outside-3}, spec: {ports: [{port: 9094}], ` + selector + `}}`},
		"ports that rise": {
			perPodService(`name: b10#`, `type: NodePort, ports: [{port: 19092, targetPort: 3109#, nodePort: 3109#}]`),
			`{metadata: {name: b103}, spec: {type: NodePort, ports: [{port: 19092, targetPort: 31093, nodePort: 31093}], ` + selector + `}}`,
		},
		"allocated node ports": {nodePorts, `{metadata: {name: broker-3-external}, spec: {type: NodePort, ports: [{port: 9094}], ` + selector + `}}`},
		"an internal load balancer stays internal, and no tool tracks it": {
			perPodService(`name: lb-#, labels: {pod: broker-#, app.kubernetes.io/instance: a, helm.sh/chart: b, kustomize.toolkit.fluxcd.io/name: c},
				annotations: {networking.gke.io/load-balancer-type: Internal, argocd.argoproj.io/tracking-id: "x#", service.kubernetes.io/firewall-rule: <a|b|c>}`,
				`loadBalancerSourceRanges: [10.0.0.0/8]`),
			`{metadata: {name: lb-3, labels: {pod: broker-3}, annotations: {networking.gke.io/load-balancer-type: Internal}}, spec: {loadBalancerSourceRanges: [10.0.0.0/8], ` + selector + `}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			services, problems := installation{ownService: c.existing, sharedService: oneNodePort}.set(t).ServicesFor(surge)
			require.Empty(t, problems)
			require.Len(t, services, 1)
			expected, _ := json.Marshal(serviceFrom(t, c.expected))
			actual, _ := json.Marshal(services[0])
			assert.JSONEq(t, string(expected), string(actual))
		})
	}
}

func TestAPodOfAnotherStatefulSetGetsItsOwnName(t *testing.T) {
	services, _ := installation{ownService: nodePorts}.set(t).ServicesFor(Pod{Name: "surge-broker-3", Ordinal: 3})
	assert.Equal(t, "surge-broker-3-external", services[0].Name)
	assert.Equal(t, "surge-broker-3", services[0].Spec.Selector[appsv1.StatefulSetPodNameLabel])
}

func TestAServiceForOneBrokerOnlyIsNotCopied(t *testing.T) {
	services, problems := installation{sharedService: expand(loadBalancer, 0)}.set(t).ServicesFor(surge)
	assert.Empty(t, services)
	assert.Empty(t, problems)
}

func TestTheCommandInAFixCreatesAServiceThatIsThenUsed(t *testing.T) {
	set := installation{ownService: perPodService(`name: lb-#, annotations: {note: "it's ours"}`, `type: LoadBalancer, loadBalancerIP: 203.0.113.#`)}.set(t)
	_, problems := set.ServicesFor(surge)
	require.Len(t, problems, 1)
	manifest, err := exec.Command("bash", "-c", "kubectl() { cat; }; "+strings.Split(problems[0].Fix, "`")[1]).Output()
	require.NoError(t, err)
	created := serviceFrom(t, string(manifest))
	assert.Equal(t, "it's ours", created.Annotations["note"])

	created.Spec.LoadBalancerIP = "203.0.113.77"
	set.Services = append(set.Services, created)
	services, problems := set.ServicesFor(surge)
	assert.Empty(t, problems)
	assert.Equal(t, []corev1.Service{created}, services)
}
