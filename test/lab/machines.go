package lab

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"

	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/volumes"
)

// The kubelet versions before and after an upgrade.
const (
	OldVersion = cloud.OldVersion
	NewVersion = cloud.NewVersion
)

// maxParallelRequests limits the load that the lab puts on the API server while it starts.
const maxParallelRequests = 16

func (l *Lab) startMachines(ctx context.Context) error {
	l.informers = informers.NewSharedInformerFactory(l.Client, 0)
	kubeletCache, err := kubelet.NewCache(l.informers)
	if err != nil {
		return err
	}
	if err := l.startNetwork(); err != nil {
		return err
	}
	l.createAuditors()
	disks := &volumes.Disks{
		Client:      l.Client,
		Root:        l.statePath("disks"),
		BeforeErase: l.notifyAuditorsOfErase,
	}
	provisioner := volumes.NewProvisioner(disks, l.informers, l.options.ReclaimPolicy, l.log)
	heartbeat := 3 * time.Second
	if l.options.isLarge() {
		heartbeat = time.Minute
	}
	l.fleet = cloud.NewFleet(kubelet.Config{
		Client:            l.Client,
		Cache:             kubeletCache,
		HeartbeatInterval: heartbeat,
		Authority:         l.controlPlane.Authority,
		Network:           l.network,
		Disks:             disks,
		Runtime:           l.startPod,
		InitRuntime:       l.startInit,
		StartBlocker:      &l.startBlocker,
		PodLogDir:         l.LogDir(),
		Log:               l.log,
	}, l.options.Vendor)
	l.cloudToken = rand.Text()
	l.Cloud = cloud.New(l.fleet, l.cloudToken)
	l.onDown(l.fleet.Close)
	l.runInBackground(func(ctx context.Context) {
		l.informers.Start(ctx.Done())
		<-ctx.Done()
		l.informers.Shutdown()
	})
	l.runInBackground(provisioner.Run)
	if err := l.create(ctx, provisioner.Classes()); err != nil {
		return err
	}
	return l.addMachines(ctx)
}

func (l *Lab) addMachines(ctx context.Context) error {
	zone := func(i int) string { return Zone(i % l.options.Racks) }
	var booting errgroup.Group
	booting.SetLimit(maxParallelRequests)
	booting.Go(func() error {
		// The nodes new-0, new-1 and so on are added one at a time, because AddNew numbers them in the order of its
		// calls.
		for _, count := range []int{l.options.SpareNodes, l.options.SecondSet} {
			for i := range count {
				if _, err := l.fleet.AddNew(ctx, zone(i), cloud.BrokerRole); err != nil {
					return err
				}
			}
		}
		return nil
	})
	for i := range l.options.oldNodeCount() {
		booting.Go(func() error { return l.fleet.AddOld(ctx, oldNodeName(i), zone(i), cloud.BrokerRole) })
	}
	for i := range l.options.PlainNodes {
		booting.Go(func() error { return l.fleet.AddOld(ctx, plainNodeName(i), zone(i), cloud.PlainRole) })
	}
	return booting.Wait()
}

// awaitNodes waits until every Node exists and Kubernetes has removed the taint that new Nodes get.
func (l *Lab) awaitNodes(ctx context.Context) error {
	return await(ctx, func() error {
		nodes, _ := l.informers.Core().V1().Nodes().Lister().List(labels.Everything()) // listing a cache cannot fail
		if want := l.options.nodeCount(); len(nodes) < want {
			return fmt.Errorf("%d of %d nodes exist", len(nodes), want)
		}
		for _, node := range nodes {
			if len(node.Spec.Taints) > 0 {
				return fmt.Errorf("node %s is still tainted", node.Name)
			}
		}
		return nil
	})
}

func oldNodeName(i int) string   { return fmt.Sprintf("old-%d", i) }
func newNodeName(i int) string   { return fmt.Sprintf("new-%d", i) }
func plainNodeName(i int) string { return fmt.Sprintf("plain-%d", i) }
