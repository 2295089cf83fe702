package confluent

import (
	"crypto/rand"
	"fmt"

	"github.com/twmb/franz-go/pkg/sasl/plain"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/crd"
	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/services"
	"github.com/decant/decant/test/lab/statefulset"
)

// The names of the Kafka resource and the KRaftController resource. Each resource's StatefulSet has the same name.
const (
	KafkaName      = "kafka"
	ControllerName = "kraftcontroller"
)

// ControllerCount is the number of KRaft controllers. They form a static quorum.
const ControllerCount = 3

const (
	namespace         = statefulset.Namespace
	firstControllerID = 9990
	credentialSecret  = "credential"
	// The users of the internal listener. The brokers connect to each other as interBrokerUser.
	clientUser, interBrokerUser = "kafka_client", "kafka"

	externalPort, internalPort, replicationPort, controllerPort = 9092, 9071, 9072, 9074
)

// Platform describes the Confluent Platform to install: KRaft controllers, and brokers whose internal listener requires
// SASL/PLAIN.
type Platform struct {
	Brokers      int
	Racks        bool // whether a broker's rack is its node's zone
	NodeSelector map[string]string

	passwords map[string]string // by user
}

// New returns the platform with random passwords.
func New(platform Platform) Platform {
	platform.passwords = map[string]string{clientUser: rand.Text(), interBrokerUser: rand.Text()}
	return platform
}

// Installation returns what the lab's clients need in order to connect to the platform.
func (p Platform) Installation() *kafka.Installation {
	installation := &kafka.Installation{
		Service: KafkaName,
		Port:    internalPort,
		Login:   plain.Auth{User: clientUser, Pass: p.passwords[clientUser]}.AsMechanism(),
	}
	for i := range ControllerCount {
		// The voter's Address is that of the brokers, which forward quorum requests to the controllers. The lab's
		// clients always log in with SASL, which the controllers' listener does not support.
		voter := kafka.Voter{ID: firstControllerID + i, Pod: statefulset.PodName(ControllerName, i), Address: fmt.Sprintf("%s:%d", KafkaName, internalPort)}
		installation.Voters = append(installation.Voters, voter)
	}
	return installation
}

func controllerAddress(ordinal int) string {
	return fmt.Sprintf("%s-%d.%s.%s%s:%d", ControllerName, ordinal, ControllerName, namespace, services.Domain, controllerPort)
}

// component is a Kafka or a KRaftController resource.
type component struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas           int                                `json:"replicas"`
		DataVolumeCapacity string                             `json:"dataVolumeCapacity"`
		Image              struct{ Application, Init string } `json:"image"`
		ConfigOverrides    struct{ Server []string }          `json:"configOverrides"`
		RackAssignment     struct{ NodeLabels []string }      `json:"rackAssignment"`
	} `json:"spec"`
	Status status `json:"status"`

	kind crd.Kind
}

type status struct {
	Phase              string `json:"phase"`
	ObservedGeneration int64  `json:"observedGeneration"`
	Replicas           int    `json:"replicas"`
	CurrentReplicas    int32  `json:"currentReplicas"`
	ReadyReplicas      int32  `json:"readyReplicas"`
}

func commonSpec(replicas int) crd.Fields {
	images := crd.Fields{"application": "confluentinc/cp-server:8.1.0", "init": "confluentinc/confluent-init-container:3.1.0"}
	return crd.Fields{"replicas": replicas, "dataVolumeCapacity": "10Gi", "image": images}
}

func (p Platform) controllerResource() *unstructured.Unstructured {
	return controllerKind.New(ControllerName, commonSpec(ControllerCount))
}

// kafkaResource returns the Kafka resource, with self-balancing and automatic scale-down (which needs self-balancing)
// turned off. Confluent turns both on by default, but the lab runs Apache Kafka, which has neither.
func (p Platform) kafkaResource() *unstructured.Unstructured {
	spec := commonSpec(p.Brokers)
	spec["dependencies"] = crd.Fields{"kRaftController": crd.Fields{"clusterRef": crd.Fields{"name": ControllerName}}}
	spec["listeners"] = crd.Fields{
		"internal": crd.Fields{"authentication": crd.Fields{"type": "plain", "jaasConfig": crd.Fields{"secretRef": credentialSecret}}},
	}
	spec["configOverrides"] = crd.Fields{"server": []string{"confluent.balancer.enable=false"}}
	if p.Racks {
		spec["rackAssignment"] = crd.Fields{"nodeLabels": []string{corev1.LabelTopologyZone}}
	}
	resource := KafkaKind.New(KafkaName, spec)
	resource.SetAnnotations(map[string]string{"platform.confluent.io/enable-shrink": "false"})
	return resource
}

func (p Platform) credentialObjects() []runtime.Object {
	return []runtime.Object{&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: credentialSecret},
		StringData: map[string]string{
			"plain-users.json":      toJSON(p.passwords),
			"plain.txt":             p.loginFile(clientUser),
			"plain-interbroker.txt": p.loginFile(interBrokerUser),
		},
	}}
}

func (p Platform) loginFile(user string) string {
	return fmt.Sprintf("username=%s\npassword=%s\n", user, p.passwords[user])
}
