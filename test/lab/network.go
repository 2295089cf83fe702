package lab

import (
	"context"
	"net"

	"github.com/decant/decant/test/lab/outside"
	"github.com/decant/decant/test/lab/services"
)

// startNetwork starts the fake kube-proxy, load balancers and DNS. It must be called before the informers are started.
func (l *Lab) startNetwork() (err error) {
	if l.proxy, err = services.NewProxy(l.informers, l.log); err != nil {
		return err
	}
	l.onDown(l.proxy.Close)
	if l.Outside, err = outside.New(l.Client, l.informers, l.network, l.log); err != nil {
		return err
	}
	l.onDown(l.Outside.Close)
	l.runInBackground(l.Outside.Run)
	return nil
}

// clusterDNSNames and dialFromOutside read l.proxy and l.Outside on each call. The broker clusters that use these two
// methods are created before startNetwork sets those fields.
func (l *Lab) clusterDNSNames() map[string][]string { return l.proxy.DNSRecords(Namespace) }

func (l *Lab) dialFromOutside(ctx context.Context, network, address string) (net.Conn, error) {
	return l.Outside.Dial(ctx, network, address)
}
