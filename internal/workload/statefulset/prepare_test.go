package statefulset

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/workload/address"
)

type records map[string][]string

func (r records) LookupHost(_ context.Context, host string) ([]string, error) { return r[host], nil }

func TestASurgeBrokerWaitsForItsLoadBalancerAndItsRecord(t *testing.T) {
	byAddress, byName := []corev1.LoadBalancerIngress{{IP: "203.0.113.3"}}, []corev1.LoadBalancerIngress{{Hostname: "lb.example.net"}}
	current, stale := records{"broker-3.example.com.": {"203.0.113.3"}, "lb.example.net.": {"203.0.113.3"}}, records{"broker-3.example.com.": {"203.0.113.9"}}
	for name, c := range map[string]struct {
		ingress            []corev1.LoadBalancerIngress
		dns                records
		confirmed, pending string
	}{
		"no address yet":                      {nil, current, "", "Service lb-3 to get its load balancer"},
		"no record yet":                       {byAddress, nil, "", "the DNS record broker-3.example.com to point to 203.0.113.3"},
		"the record of an earlier Service":    {byAddress, stale, "", "the DNS record broker-3.example.com to point to 203.0.113.3"},
		"the address and the record exist":    {byAddress, current, "", ""},
		"the load balancer has a name":        {byName, current, "", ""},
		"a person has checked this Service":   {byAddress, nil, "lb-3@01234567", ""},
		"a person checked an earlier Service": {nil, nil, "lb-3@76543210", "Service lb-3 to get its load balancer"},
		"a person has confirmed only a pod":   {nil, nil, "broker-3", "Service lb-3 to get its load balancer"},
	} {
		t.Run(name, func(t *testing.T) {
			service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{
				Name: "lb-3", UID: "01234567-89ab", Annotations: map[string]string{"external-dns.alpha.kubernetes.io/hostname": "broker-3.example.com"},
			}}
			service.Spec.Type, service.Status.LoadBalancer.Ingress = corev1.ServiceTypeLoadBalancer, c.ingress
			wait := checkReachable(t.Context(), c.dns, &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{address.ReachableAnnotation: c.confirmed}}}, service)
			if assert.Equal(t, c.pending, wait.Pending) && c.pending != "" {
				assert.Contains(t, wait.Fix, "lb-3@01234567`")
			}
		})
	}
}
