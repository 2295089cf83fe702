// Package kubelet simulates a kubelet: it keeps a Node alive, runs the pods
// bound to it, and serves port-forwarding.
package kubelet

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/test/lab/pki"
	"github.com/decant/decant/test/lab/volumes"
)

// syncInterval can be short because a pass reads only the watch cache.
const syncInterval = 100 * time.Millisecond

// Config is shared by all the kubelets of a lab.
type Config struct {
	Client    kubernetes.Interface
	Pods      corelisters.PodLister
	Authority *pki.Authority // the control plane's
	Network   *loopback.Network
	Disks     *volumes.Disks
	Runtime   Runtime
	Holds     *Holds
	Log       *slog.Logger
}

// Machine is what a kubelet knows about its host.
type Machine struct {
	Name       string
	ProviderID string
	Version    string
	Labels     map[string]string
}

// Kubelet is one boot of a machine.
type Kubelet struct {
	Config
	machine Machine
	bootID  string
	nodeUID types.UID

	powerOff context.CancelFunc
	tasks    sync.WaitGroup
	workers  sync.Map // the UIDs of the pods that have a worker
}

// Boot registers the machine's Node, or adopts the one of its name, under a
// new boot id. The kubelet runs until PowerOff; ctx bounds only the boot.
func Boot(ctx context.Context, config Config, machine Machine) (*Kubelet, error) {
	k := &Kubelet{Config: config, machine: machine, bootID: string(uuid.NewUUID())}
	k.Log = config.Log.With("node", machine.Name)
	powered, powerOff := context.WithCancel(context.WithoutCancel(ctx))
	k.powerOff = powerOff

	err := k.servePortForward(powered)
	if err == nil {
		err = k.register(ctx)
	}
	if err != nil {
		k.PowerOff()
		return nil, fmt.Errorf("boot %s: %w", machine.Name, err)
	}
	k.tasks.Go(func() { wait.UntilWithContext(powered, k.heartbeat, heartbeatInterval) })
	k.tasks.Go(func() { wait.UntilWithContext(powered, k.admitPods, syncInterval) })
	return k, nil
}

// PowerOff kills the machine's pods and tells the API server nothing.
func (k *Kubelet) PowerOff() {
	k.powerOff()
	k.tasks.Wait()
}

func (k *Kubelet) admitPods(ctx context.Context) {
	pods, _ := k.Pods.List(labels.Everything()) // listing a cache cannot fail
	for _, pod := range pods {
		finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		if pod.Spec.NodeName != k.machine.Name || finished && pod.DeletionTimestamp == nil {
			continue
		}
		if _, admitted := k.workers.LoadOrStore(pod.UID, true); !admitted {
			k.tasks.Go(func() {
				defer k.workers.Delete(pod.UID)
				newPodWorker(k, pod).run(ctx)
			})
		}
	}
}
