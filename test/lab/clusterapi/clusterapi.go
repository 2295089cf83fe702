// Package clusterapi runs the real Cluster API controllers, which are built from test/clusterapi, with the lab's cloud
// as their infrastructure provider. The lab's API server is both the management cluster and the workload cluster.
package clusterapi

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/crd"
	"github.com/decant/decant/test/lab/process"
)

// Cluster API's kinds.
var (
	clusters           = crd.Kind{Group: apiGroup, Version: "v1beta2", Name: "Cluster", Plural: "clusters"}
	machineDeployments = crd.Kind{Group: apiGroup, Version: "v1beta2", Name: "MachineDeployment", Plural: "machinedeployments"}
)

const (
	apiGroup     = "cluster.x-k8s.io"
	clusterLabel = apiGroup + "/cluster-name"
	// Name is the name of the Cluster in each namespace, and Deployment is the name of its MachineDeployment.
	Name       = "lab"
	Deployment = "brokers"
	// Hook is the annotation that users set so that a Machine waits for Decant before it is drained.
	Hook = "pre-drain.delete.hook.machine." + apiGroup + "/decant"
)

// Controllers are the running controllers of Cluster API and of the lab's infrastructure provider.
type Controllers struct {
	lab     *lab.Lab
	program *process.Process
	stop    context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	namespaces map[string]*namespaceState // by namespace
}

// Start starts the controllers, and returns once Cluster API's webhooks answer.
func Start(ctx context.Context, l *lab.Lab) (_ *Controllers, err error) {
	if err := installInfrastructureCRDs(ctx, l.Dynamic); err != nil {
		return nil, err
	}
	c := &Controllers{lab: l, namespaces: map[string]*namespaceState{}}
	c.program, err = process.Start(process.Command{
		Path: l.SoakTool("cluster-api"), Env: []string{"KUBECONFIG=" + l.Kubeconfig, "TMPDIR=" + l.Dir}, LogFile: filepath.Join(l.LogDir(), "cluster-api.log"),
	})
	if err != nil {
		return nil, fmt.Errorf("%w: run `make soak-tools`", err)
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	c.stop = stop
	c.running.Go(func() { c.runProvider(background) })
	err = c.program.Await(ctx, func(ctx context.Context) error {
		_, err := clusters.Client(l.Dynamic, metav1.NamespaceDefault).Create(ctx, newCluster(), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	})
	if err != nil {
		c.Stop()
	}
	return c, err
}

// Stop ends the controllers.
func (c *Controllers) Stop() {
	c.stop()
	c.running.Wait()
	c.program.Kill()
}

func reference(kind crd.Kind) crd.Fields {
	return crd.Fields{"apiGroup": kind.Group, "kind": kind.Name, "name": Name}
}

func newCluster() *unstructured.Unstructured {
	return clusters.New(Name, crd.Fields{"infrastructureRef": reference(labClusters), "controlPlaneRef": reference(labControlPlanes)})
}

// Deploy creates a namespace with a Cluster and a MachineDeployment. The MachineDeployment has the strategy OnDelete,
// Decant's pre-drain hook, and one Machine for each of the named nodes. A node that does not exist yet is started.
// Deploy returns once all Machines are ready.
func (c *Controllers) Deploy(ctx context.Context, namespace string, nodes ...string) error {
	c.mu.Lock()
	c.namespaces[namespace] = &namespaceState{initialNodes: nodes, nodes: map[string]string{}}
	c.mu.Unlock()
	if err := c.createCluster(ctx, namespace); err != nil {
		return err
	}
	deployment := machineDeployments.New(Deployment, crd.Fields{
		"clusterName": Name, "replicas": len(nodes), "rollout": crd.Fields{"strategy": crd.Fields{"type": "OnDelete"}},
		"template": crd.Fields{
			"metadata": crd.Fields{"annotations": crd.Fields{Hook: ""}},
			"spec": crd.Fields{
				"clusterName": Name, "failureDomain": lab.Zone(0), "version": lab.OldVersion,
				"bootstrap": crd.Fields{"dataSecretName": "none"}, "infrastructureRef": reference(labMachineTemplates),
			},
		},
	})
	if _, err := machineDeployments.Client(c.lab.Dynamic, namespace).Create(ctx, deployment, metav1.CreateOptions{}); err != nil {
		return err
	}
	return c.program.Await(ctx, func(ctx context.Context) error {
		found, err := machineDeployments.Client(c.lab.Dynamic, namespace).Get(ctx, Deployment, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if ready, _, _ := unstructured.NestedInt64(found.Object, "status", "readyReplicas"); int(ready) < len(nodes) {
			return fmt.Errorf("%d of %d Machines are ready", ready, len(nodes))
		}
		return nil
	})
}

func (c *Controllers) createCluster(ctx context.Context, namespace string) error {
	kubeconfig, err := os.ReadFile(c.lab.Kubeconfig)
	if err != nil {
		return err
	}
	core := c.lab.Client.CoreV1()
	if _, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{}); err != nil {
		return err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: Name + "-kubeconfig", Labels: map[string]string{clusterLabel: Name}},
		Data:       map[string][]byte{"value": kubeconfig},
	}
	if _, err := core.Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
		return err
	}
	if err := createInfrastructure(ctx, c.lab.Dynamic, namespace); err != nil {
		return err
	}
	_, err = clusters.Client(c.lab.Dynamic, namespace).Create(ctx, newCluster(), metav1.CreateOptions{})
	return err
}
