// Package kubelet simulates a kubelet: it keeps a Node alive, runs the pods
// bound to it, and serves port-forwarding, logs and exec.
package kubelet

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"

	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/test/lab/pki"
	"github.com/decant/decant/test/lab/volumes"
)

// syncInterval is the time between passes over a pod that is not stable (see podWorker.sync). It can be short because a
// pass reads the pod from the informer cache.
const syncInterval = 100 * time.Millisecond

// Config is shared by all the kubelets of a lab.
type Config struct {
	Client            kubernetes.Interface
	Cache             *Cache
	HeartbeatInterval time.Duration  // how often the Node's Lease is renewed
	Authority         *pki.Authority // the control plane's certificate authority
	Network           *loopback.Network
	Disks             *volumes.Disks
	Runtime           Runtime
	InitRuntime       InitRuntime
	StartBlocker      *StartBlocker
	PodLogDir         string // the folder of the pods' log files
	Log               *slog.Logger
}

// Machine describes the simulated machine that a kubelet runs on.
type Machine struct {
	Name       string
	ProviderID string
	Version    string
	Labels     map[string]string
}

// Kubelet is the kubelet of one machine, from one boot until the machine is powered off.
type Kubelet struct {
	Config
	machine    Machine
	bootID     string
	nodeUID    types.UID
	lease      *coordinationv1.Lease // the lease as it was last written, or nil
	serverOnce sync.Once

	powerOff   context.CancelFunc
	tasks      sync.WaitGroup
	podWorkers sync.Map // by pod UID: the notifier that wakes the pod's podWorker
	programs   sync.Map // each running Program, by its pod's UID
}

// Boot starts a kubelet with a new boot id. It registers the machine's Node, or takes over an existing Node of that
// name. The kubelet runs until PowerOff; ctx applies only to the boot.
func Boot(ctx context.Context, config Config, machine Machine) (*Kubelet, error) {
	k := &Kubelet{Config: config, machine: machine, bootID: string(uuid.NewUUID())}
	k.Log = config.Log.With("node", machine.Name)
	poweredOnCtx, powerOff := context.WithCancel(context.WithoutCancel(ctx))
	k.powerOff = powerOff

	if err := k.register(ctx); err != nil {
		k.PowerOff()
		return nil, fmt.Errorf("boot %s: %w", machine.Name, err)
	}
	k.tasks.Go(func() { k.runHeartbeats(poweredOnCtx) })
	k.tasks.Go(func() { k.syncPods(poweredOnCtx) })
	return k, nil
}

// PowerOff kills the machine's pods without notifying the API server, as a power cut would.
func (k *Kubelet) PowerOff() {
	k.powerOff()
	k.tasks.Wait()
}

// syncPods runs until ctx ends. Whenever a pod on the node changes, it wakes every podWorker, and starts a podWorker
// for each pod that needs one.
func (k *Kubelet) syncPods(ctx context.Context) {
	changed := k.Cache.notifierFor(k.machine.Name)
	for ctx.Err() == nil {
		k.podWorkers.Range(func(_, worker any) bool {
			worker.(notifier).notify()
			return true
		})
		for _, pod := range k.Cache.podsOn(k.machine.Name) {
			if !isFinished(pod) || pod.DeletionTimestamp != nil {
				k.ensurePodWorker(ctx, pod)
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (k *Kubelet) ensurePodWorker(ctx context.Context, pod *corev1.Pod) {
	// A pod with ports needs the kubelet's HTTPS server, for port-forwarding. The server starts only on demand, because
	// most machines of a large lab never need it.
	if slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Ports != nil }) {
		k.ensureServer(ctx)
	}
	changed := newNotifier()
	if _, exists := k.podWorkers.LoadOrStore(pod.UID, changed); !exists {
		k.tasks.Go(func() {
			defer k.podWorkers.Delete(pod.UID)
			newPodWorker(k, pod).run(ctx, changed)
		})
	}
}

func isFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
