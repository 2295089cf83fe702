// Package loopback gives each lab a private part of 127.0.0.0/8, so that
// several labs can use the same port numbers.
package loopback

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
)

const (
	// Block N is the range 127.N.0.0/16. The blocks below firstBlock are left to the host's own services.
	firstBlock, blockCount = 32, 220
	reservationPort        = 11999
)

// Network is a block of loopback addresses, 127.N.0.0/16, that one lab has reserved.
type Network struct {
	reservation net.Listener
	host        netip.Addr

	mu           sync.Mutex
	lastAssigned netip.Addr
	assigned     map[string]netip.Addr
}

// Reserve reserves a free block by listening on a fixed port in it. The kernel releases the reservation even if the lab
// is killed.
func Reserve() (*Network, error) {
	var err error
	for _, block := range rand.Perm(blockCount) {
		host := netip.AddrFrom4([4]byte{127, byte(firstBlock + block), 0, 1})
		var reservation net.Listener
		if reservation, err = net.Listen("tcp", netip.AddrPortFrom(host, reservationPort).String()); err == nil {
			return &Network{reservation: reservation, host: host, lastAssigned: host, assigned: map[string]netip.Addr{}}, nil
		}
	}
	return nil, fmt.Errorf("reserve a block of loopback addresses: %w", err)
}

// Host returns the address for servers that run outside Kubernetes.
func (n *Network) Host() string { return n.host.String() }

// ServiceCIDR returns the range of ClusterIPs in a Network, given that Network's Host address. The range is at the end
// of the block, whereas the addresses of nodes and pods count up from the start.
func ServiceCIDR(host string) string {
	block := netip.MustParseAddr(host).As4()[1]
	return fmt.Sprintf("127.%d.255.0/24", block)
}

// NodeIP returns the address of the named node.
func (n *Network) NodeIP(name string) string { return n.ensureAddress("node/" + name) }

// PodIP returns the address of the named pod. Every pod with that namespace and name gets the same address.
func (n *Network) PodIP(namespace, name string) string {
	return n.ensureAddress("pod/" + namespace + "/" + name)
}

// LoadBalancerIP returns the address of the load balancer of the Service with this UID.
func (n *Network) LoadBalancerIP(uid string) string { return n.ensureAddress("load balancer/" + uid) }

// RouteIP returns the address at which one server reaches another through their network cards.
func (n *Network) RouteIP(from, to string) string { return n.ensureAddress("route/" + from + "/" + to) }

func (n *Network) ensureAddress(key string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, ok := n.assigned[key]; !ok {
		n.lastAssigned = n.lastAssigned.Next()
		n.assigned[key] = n.lastAssigned
	}
	return n.assigned[key].String()
}

// Release frees the block for another lab.
func (n *Network) Release() { _ = n.reservation.Close() }
