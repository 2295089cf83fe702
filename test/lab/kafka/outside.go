package kafka

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/services"
	"github.com/decant/decant/test/lab/statefulset"
)

// outsidePort is the port of the listener that Options.OutsideServices adds.
const outsidePort = 9094

// OutsideClientOptions returns the options that connect a franz-go client through the brokers' outside addresses, or
// nil if the brokers have none.
func (c *Cluster) OutsideClientOptions(dial Dialer) []kgo.Opt {
	var seeds []string
	if installed := c.options.Installation; installed != nil {
		seeds = installed.OutsideSeeds
	} else if c.options.OutsideServices {
		for i := range c.options.Brokers {
			seeds = append(seeds, fmt.Sprintf("%s:%d", outsideHost(i), outsidePort))
		}
	}
	if len(seeds) == 0 {
		return nil
	}
	return c.clientOptions(dial, seeds...)
}

func outsideServiceName(ordinal int) string { return fmt.Sprintf("outside-%d", ordinal) }
func outsideHost(ordinal int) string {
	return outsideServiceName(ordinal) + "." + namespace + services.Domain
}

// outsideSettings returns the settings with which a broker advertises its Service for outside clients. A broker that is
// added by scaling up advertises such a Service too, although the Service does not exist.
func outsideSettings(pod string) properties {
	_, ordinal, _ := statefulset.ParsePodName(pod)
	client := listenerEntry("CLIENT", PodDNSName(pod), ClientPort)
	return properties{
		"listeners":            client + "," + listenerEntry("OUTSIDE", PodDNSName(pod), outsidePort),
		"advertised.listeners": client + "," + listenerEntry("OUTSIDE", outsideHost(ordinal), outsidePort),
	}
}

func (c *Cluster) outsideServices() (objects []runtime.Object) {
	for i := range c.options.Brokers {
		objects = append(objects, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: outsideServiceName(i)},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: outsidePort}},
				Selector: map[string]string{appsv1.StatefulSetPodNameLabel: statefulset.PodName(BrokerSet, i)},
			},
		})
	}
	return objects
}
