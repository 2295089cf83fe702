package kafka

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/system"
)

// lookupTimeout keeps one pod that hangs from using up the time allowed for a whole connection.
const lookupTimeout = 3 * time.Second

// addressBook finds the pod behind an advertised address that is not a pod's own, such as the address of a Service, a
// node or a load balancer. It asks each of the cluster's pods which broker it runs, so Decant never connects to such an
// address and needs no DNS.
type addressBook struct {
	config  system.ConnectConfig
	openPod func(*corev1.Pod) (kmsg.Requestor, func(), error)
	// initialPods are the pods that were running when the connection was made. Their addresses need no lookup.
	initialPods []corev1.Pod
	// advertised caches the address that each pod advertises, by the pod's UID.
	advertised sync.Map
}

// lookupKey marks the context of the address book's own requests, which must not trigger further lookups.
type lookupKey struct{}

// podHostFor returns the DNS name of the pod that advertises an address. It returns "" if no pod does, or if the
// address is already a pod's own.
func (book *addressBook) podHostFor(ctx context.Context, address string) string {
	host, _, _ := net.SplitHostPort(address)
	if ctx.Value(lookupKey{}) != nil {
		return ""
	}
	pods, _ := book.config.BrokerPods(ctx) // after an error no pod matches, so the address is refused
	if system.PodAt(pods, host) != nil {
		return ""
	}
	cachedAddress := func(uid types.UID) any { advertised, _ := book.advertised.Load(uid); return advertised }
	if pod, isCached := lists.Find(pods, func(pod corev1.Pod) bool { return cachedAddress(pod.UID) == address }); isCached {
		return podHost(&pod)
	}
	for _, pod := range pods {
		if cachedAddress(pod.UID) != nil || !system.IsRunning(&pod) {
			continue
		}
		if advertised := book.advertisedBy(ctx, &pod); advertised != "" {
			book.advertised.Store(pod.UID, advertised)
			if advertised == address {
				return podHost(&pod)
			}
		}
	}
	return ""
}

// advertisedBy returns the address that a pod advertises, or "". It asks the pod for every broker's configuration. A
// broker describes only its own configuration, so the one successful answer reveals which broker the pod runs.
func (book *addressBook) advertisedBy(ctx context.Context, pod *corev1.Pod) string {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, lookupKey{}, true), lookupTimeout)
	defer cancel()
	self, done, err := book.openPod(pod)
	if err != nil {
		return ""
	}
	defer done()
	list := kmsg.NewPtrMetadataRequest()
	list.Topics = []kmsg.MetadataRequestTopic{} // nil would mean all topics
	metadata, err := list.RequestWith(ctx, self)
	if err != nil {
		return ""
	}
	request, addresses := kmsg.NewPtrDescribeConfigsRequest(), map[string]string{}
	brokersAt := map[string]int{}
	for _, broker := range metadata.Brokers {
		id := fmt.Sprint(broker.NodeID)
		addresses[id] = addressOf(broker.Host, broker.Port)
		brokersAt[addresses[id]]++
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: id, ConfigNames: []string{"broker.id"},
		})
	}
	answer, err := request.RequestWith(ctx, self)
	if err != nil {
		return ""
	}
	described := lists.Filter(answer.Resources, func(r kmsg.DescribeConfigsResponseResource) bool { return r.ErrorCode == 0 })
	// If several brokers share an address, a request for one of them could be answered by another.
	if len(described) != 1 || brokersAt[addresses[described[0].ResourceName]] != 1 {
		return ""
	}
	return addresses[described[0].ResourceName]
}

func addressOf(host string, port int32) string { return net.JoinHostPort(host, fmt.Sprint(port)) }

// podNameResolver rewrites the brokers' addresses in an answer to the DNS names of their pods.
type podNameResolver struct {
	kmsg.Requestor
	addressBook *addressBook
}

func (resolver podNameResolver) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	answer, err := resolver.Requestor.Request(ctx, request)
	if err != nil {
		return answer, err
	}
	rename := func(host *string, port int32) {
		if system.PodAt(resolver.addressBook.initialPods, *host) == nil {
			*host = cmp.Or(resolver.addressBook.podHostFor(ctx, addressOf(*host, port)), *host)
		}
	}
	switch answer := answer.(type) {
	case *kmsg.MetadataResponse:
		renamed := *answer // the client may cache the original
		renamed.Brokers = slices.Clone(answer.Brokers)
		for i := range renamed.Brokers {
			rename(&renamed.Brokers[i].Host, renamed.Brokers[i].Port)
		}
		return &renamed, nil
	case *kmsg.DescribeClusterResponse:
		for i := range answer.Brokers {
			// A fenced broker's address may now belong to another broker.
			if broker := &answer.Brokers[i]; !broker.IsFenced {
				rename(&broker.Host, broker.Port)
			}
		}
	}
	return answer, nil
}
