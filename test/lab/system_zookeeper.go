package lab

import (
	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/zookeeper"
)

func (l *Lab) startZooKeeper() error {
	c, err := l.addZooKeeper(zookeeper.Pods())
	if err == nil {
		c.podSetNames, c.objects, c.startPod = []string{zooKeeperSet}, l.ZooKeeper.Objects(), l.ZooKeeper.StartPod
	}
	return err
}

// addZooKeeper adds a ZooKeeper ensemble to the lab. The caller must set the ensemble's Kubernetes objects.
func (l *Lab) addZooKeeper(pods []string) (_ *cluster, err error) {
	l.ZooKeeper, err = zookeeper.New(zookeeper.Host{
		Tools: l.tools, Network: l.network, Dir: l.statePath("zookeeper"), Logs: l.LogDir(), DNSRecords: l.clusterDNSNames,
	})
	if err != nil {
		return nil, err
	}
	c := &cluster{namespace: Namespace, observer: audit.NoBrokers{}, quorum: audit.NewQuorum(pods, audit.ZooKeeper(l.ZooKeeper.SendCommand), false)}
	l.clusters = append(l.clusters, c)
	return c, nil
}

// zooKeeperAddresses returns the addresses of the ensemble that Options.ZooKeeper adds, or nil without that option.
func (l *Lab) zooKeeperAddresses() (addresses []string) {
	if l.options.ZooKeeper {
		for _, pod := range zookeeper.Pods() {
			addresses = append(addresses, l.ZooKeeper.Address(pod))
		}
	}
	return addresses
}
