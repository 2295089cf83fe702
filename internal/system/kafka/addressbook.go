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

// lookupTimeout limits the wait for one pod's answer, so that a pod that hangs cannot use up all of dialTimeout.
const lookupTimeout = 3 * time.Second

// addressBook finds the pod behind a broker's advertised address, when that is the address of a Service, a node or a
// load balancer instead of the pod. It asks each of the cluster's pods which broker it runs. Decant can then connect to
// the pod itself, and never resolves or dials the advertised address.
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

// advertisedBy returns the address that a pod's broker advertises, or "" if that cannot be determined. It asks the pod
// for every broker's configuration. A broker describes only its own configuration, so the one successful answer reveals
// which broker the pod runs.
func (book *addressBook) advertisedBy(ctx context.Context, pod *corev1.Pod) string {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, lookupKey{}, true), lookupTimeout)
	defer cancel()
	podClient, done, err := book.openPod(pod)
	if err != nil {
		return ""
	}
	defer done()
	listBrokers := kmsg.NewPtrMetadataRequest()
	listBrokers.Topics = []kmsg.MetadataRequestTopic{} // nil would mean all topics
	metadata, err := listBrokers.RequestWith(ctx, podClient)
	if err != nil {
		return ""
	}
	request, addresses := kmsg.NewPtrDescribeConfigsRequest(), map[string]string{}
	brokerCountByAddress := map[string]int{}
	for _, broker := range metadata.Brokers {
		id := fmt.Sprint(broker.NodeID)
		addresses[id] = addressOf(broker.Host, broker.Port)
		brokerCountByAddress[addresses[id]]++
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: id, ConfigNames: []string{"broker.id"},
		})
	}
	answer, err := request.RequestWith(ctx, podClient)
	if err != nil {
		return ""
	}
	described := lists.Filter(answer.Resources, func(r kmsg.DescribeConfigsResponseResource) bool { return r.ErrorCode == 0 })
	// If several brokers share an address, a request for one of them could be answered by another.
	if len(described) != 1 || brokerCountByAddress[addresses[described[0].ResourceName]] != 1 {
		return ""
	}
	return addresses[described[0].ResourceName]
}

func addressOf(host string, port int32) string { return net.JoinHostPort(host, fmt.Sprint(port)) }

// addressRewriter is a Requestor that replaces the brokers' advertised hosts in an answer with the DNS names of their
// pods.
type addressRewriter struct {
	kmsg.Requestor
	addressBook *addressBook
}

func (resolver addressRewriter) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	answer, err := resolver.Requestor.Request(ctx, request)
	if err != nil {
		return answer, err
	}
	rewriteHost := func(host *string, port int32) {
		if system.PodAt(resolver.addressBook.initialPods, *host) == nil {
			*host = cmp.Or(resolver.addressBook.podHostFor(ctx, addressOf(*host, port)), *host)
		}
	}
	switch answer := answer.(type) {
	case *kmsg.MetadataResponse:
		rewritten := *answer // copy the answer, because the kgo client may have cached it
		rewritten.Brokers = slices.Clone(answer.Brokers)
		for i := range rewritten.Brokers {
			rewriteHost(&rewritten.Brokers[i].Host, rewritten.Brokers[i].Port)
		}
		return &rewritten, nil
	case *kmsg.DescribeClusterResponse:
		for i := range answer.Brokers {
			// A fenced broker's address is not rewritten, because it may now lead to another broker's pod.
			if broker := &answer.Brokers[i]; !broker.IsFenced {
				rewriteHost(&broker.Host, broker.Port)
			}
		}
	}
	return answer, nil
}
