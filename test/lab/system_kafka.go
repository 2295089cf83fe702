package lab

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/strimzi"
	"github.com/decant/decant/test/lab/volumes"
)

func (l *Lab) startKafka(ctx context.Context) error {
	c, err := l.addKafka(ctx, nil)
	if err != nil {
		return err
	}
	c.podSetNames, c.startPod = []string{BrokerSet, secondBrokerSet, strimzi.BrokerSet}, l.Kafka.StartPod
	if l.options.Colocate {
		c.podSetNames = append(c.podSetNames, controllerSet, strimzi.ControllerSet)
	}
	if l.options.Strimzi {
		c.operatorPodCount = l.options.Brokers + l.Kafka.ControllerPodCount()
		c.startOperator = func(ctx context.Context) error { return l.startStrimzi(ctx, l.Kafka.StrimziInstallation()) }
	}
	c.objects, err = l.Kafka.Objects()
	for _, object := range c.objects {
		if set, ok := object.(*appsv1.StatefulSet); ok && isBrokerSet(set.Name) {
			applyStorageOptions(set, l.options)
		}
	}
	return err
}

// addKafka adds a Kafka cluster to the lab. The caller must set the cluster's Kubernetes objects. The installation is
// nil in a lab without a shape.
func (l *Lab) addKafka(ctx context.Context, installation *kafka.Installation) (_ *cluster, err error) {
	l.Kafka, err = kafka.Start(ctx, kafka.Options{
		Version:           l.options.KafkaVersion,
		MetadataVersion:   l.options.MetadataVersion,
		Brokers:           l.options.Brokers,
		Racks:             l.options.Racks,
		ReplicationFactor: l.options.ReplicationFactor,
		FirstBrokerID:     l.options.FirstBrokerID,
		BrokersPerNode:    l.options.BrokersPerNode,
		SecondSet:         l.options.SecondSet,
		DynamicQuorum:     l.options.DynamicQuorum,
		Combined:          l.options.Combined,
		ZooKeeper:         l.zooKeeperAddresses(),
		BytesPerBroker:    l.options.BytesPerBroker,
		NoThrottle:        l.options.NoThrottle,
		Colocate:          l.options.Colocate,
		SecureListeners:   l.options.SecureListeners || l.options.Strimzi,
		ACLs:              l.options.ACLs,
		Strimzi:           l.options.Strimzi,
		MoveTime:          l.options.MoveTime,
		OutsideServices:   l.options.OutsideServices,
		Link:              int64(l.options.Link),
		HasTraffic:        l.options.Traffic > 0,
		Installation:      installation,
	}, kafka.Host{Tools: l.tools, Network: l.network, Dir: l.statePath("kafka"), Logs: l.LogDir(), Log: l.log, DNSRecords: l.clusterDNSNames})
	if err != nil {
		return nil, err
	}
	l.onDown(l.Kafka.Stop)

	observer := audit.NewKafka(l.Kafka.ObserverOptions(), l.kafkaAddresses)
	l.onDown(observer.Close)
	c := &cluster{namespace: Namespace, createInitialData: l.Kafka.Seed, observer: observer, quorum: l.kraftQuorum()}
	l.clusters = append(l.clusters, c)
	if c.traffic, err = l.newTraffic(audit.Topic, l.Kafka.ClientOptions(), audit.DefaultRetryTimeout); err != nil {
		return nil, err
	}
	if outside := l.Kafka.OutsideClientOptions(l.dialFromOutside); outside != nil {
		c.outsideClient, err = l.newTraffic(audit.OutsideTopic, outside, l.options.OutsideRetries)
	}
	return c, err
}

func (l *Lab) newTraffic(topic string, producerOptions []kgo.Opt, retryTimeout time.Duration) (*audit.Traffic, error) {
	traffic, err := audit.NewTraffic(audit.TrafficConfig{
		Topic: topic, ReplicationFactor: l.options.ReplicationFactor, MinInSync: l.Kafka.MinInSync(),
		Writer: producerOptions, Reader: l.Kafka.ObserverOptions(), RetryTimeout: retryTimeout,
	})
	if err == nil {
		l.onDown(traffic.Close)
	}
	return traffic, err
}

// kraftQuorum returns the auditor's view of the KRaft quorum, or nil if no controller runs in a pod.
func (l *Lab) kraftQuorum() *audit.Quorum {
	var pods []string
	catchUp := audit.KRaft{Options: l.Kafka.ObserverOptions(), IDs: map[string]int{}, Addresses: map[string]string{}}
	for _, voter := range l.Kafka.Voters() {
		pods = append(pods, voter.Pod)
		catchUp.IDs[voter.Pod], catchUp.Addresses[voter.Pod] = voter.ID, voter.Address
	}
	if len(pods) == 0 {
		return nil
	}
	return audit.NewQuorum(pods, catchUp, l.options.DynamicQuorum)
}

// kafkaAddresses returns the client address of each broker, by pod name.
func (l *Lab) kafkaAddresses() map[string]string {
	addresses := map[string]string{}
	for _, pod := range l.pods() {
		if pod.Namespace != Namespace || pod.Status.PodIP == "" {
			continue
		}
		if address, serves := l.Kafka.BrokerAddress(pod.Name); serves {
			addresses[pod.Name] = address
		} else if l.options.Shape == "" && isBrokerSet(podSetOf(pod)) {
			addresses[pod.Name] = fmt.Sprintf("%s:%d", kafka.PodDNSName(pod.Name), kafka.ClientPort)
		}
	}
	return addresses
}

// applyStorageOptions replaces the brokers' single volumeClaimTemplate with the volumes that the options ask for.
func applyStorageOptions(set *appsv1.StatefulSet, options Options) {
	pod := &set.Spec.Template.Spec
	data := set.Spec.VolumeClaimTemplates[0]
	addPVC := func(name, class string) {
		template := *data.DeepCopy()
		template.Name, template.Spec.StorageClassName = name, &class
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, template)
	}
	addVolume := func(source corev1.VolumeSource) {
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: DataVolume, VolumeSource: source})
	}
	set.Spec.VolumeClaimTemplates = nil

	switch options.DataVolume {
	case LocalPVC:
		addPVC(DataVolume, volumes.LocalClass)
	case NetworkPVC:
		addPVC(DataVolume, volumes.NetworkClass)
	case EmptyDir:
		addVolume(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	case HostPath:
		addVolume(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/broker"}})
	}
	if options.CachePVC {
		addPVC("cache", volumes.LocalClass)
		pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "cache", MountPath: "/var/cache/broker"})
	}
}
