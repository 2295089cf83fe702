package outside

import (
	"net"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab/services"
)

// HostnameAnnotation is the annotation of a Service that lists the DNS names that external-dns should create for it.
const HostnameAnnotation = "external-dns.alpha.kubernetes.io/hostname"

type record struct{ name, ip string }

// addRecord creates a DNS record, as a cluster's administrator would by hand.
func (e *Environment) addRecord(name, ip string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.manualRecords[dns.CanonicalName(name)] = append(e.manualRecords[dns.CanonicalName(name)], ip)
}

// lookup returns the addresses that the DNS server has for a name.
func (e *Environment) lookup(name string) []string {
	name = dns.CanonicalName(name)
	e.mu.Lock()
	defer e.mu.Unlock()
	ips := slices.Clone(e.manualRecords[name])
	for record, servedFrom := range e.records {
		if record.name == name && time.Now().After(servedFrom) {
			ips = append(ips, record.ip)
		}
	}
	return ips
}

// syncRecords imitates external-dns with --policy=sync, which both creates and deletes records.
func (e *Environment) syncRecords(now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	records := map[record]time.Time{}
	for _, service := range e.allServices() {
		for _, wanted := range e.recordsOf(service) {
			servedFrom, exists := e.records[wanted]
			if !exists {
				servedFrom = now.Add(provisioningDelay)
			}
			records[wanted] = servedFrom
		}
	}
	e.records = records
}

func (e *Environment) recordsOf(service *corev1.Service) (records []record) {
	names := strings.FieldsFunc(service.Annotations[HostnameAnnotation], func(r rune) bool { return r == ',' || r == ' ' })
	ips := services.LoadBalancerAddresses(service)
	switch service.Spec.Type {
	case corev1.ServiceTypeLoadBalancer:
		// For outside clients, the Service's in-cluster name also resolves to the load balancer. A broker can therefore
		// advertise that name to them.
		names = append(names, service.Name+"."+service.Namespace+services.Domain)
	case corev1.ServiceTypeNodePort:
		for _, pod := range services.ServingPods(e.pods, service) {
			ips = append(ips, pod.Status.HostIP)
		}
	}
	for _, name := range names {
		for _, ip := range ips {
			records = append(records, record{dns.CanonicalName(name), ip})
		}
	}
	return records
}

func (e *Environment) serveDNS() error {
	conn, err := net.ListenPacket("udp", net.JoinHostPort(e.network.Host(), "0"))
	if err != nil {
		return err
	}
	e.Nameserver, e.server = conn.LocalAddr().String(), &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(e.handleQuery)}
	go e.server.ActivateAndServe() //nolint:errcheck // ends only through Close
	return nil
}

// Close ends the DNS server.
func (e *Environment) Close() { _ = e.server.PacketConn.Close() }

// handleQuery answers authoritatively for every name, and never forwards a query. It can rely on the request having
// exactly one question, because the dns library rejects any other request.
func (e *Environment) handleQuery(client dns.ResponseWriter, request *dns.Msg) {
	reply := new(dns.Msg).SetReply(request)
	reply.Authoritative = true
	question := request.Question[0]
	ips := e.lookup(question.Name)
	if len(ips) == 0 {
		reply.Rcode = dns.RcodeNameError
	}
	for _, ip := range ips {
		if question.Qtype == dns.TypeA {
			reply.Answer = append(reply.Answer,
				&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 1}, A: net.ParseIP(ip)})
		}
	}
	_ = client.WriteMsg(reply) // if this fails, the client asks again
}
