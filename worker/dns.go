package worker

import (
	"context"
	"net"
	"net/netip"
)

const dnsPort = 53

func (c Config) nameserverAddress() string {
	if ip, err := netip.ParseAddr(c.Nameserver); err == nil {
		return netip.AddrPortFrom(ip, dnsPort).String()
	}
	return c.Nameserver
}

// resolver returns the resolver that checks the DNS records of surge brokers. It uses the configured nameserver, or
// else the system's.
func (c Config) resolver() *net.Resolver {
	if c.Nameserver == "" {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, c.nameserverAddress())
	}}
}
