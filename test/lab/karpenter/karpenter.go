// Package karpenter runs the real Karpenter controllers, which are built from test/karpenter, with Karpenter's kwok
// cloud provider. That provider only creates Node objects, so this package boots a lab machine for each Node, and
// destroys the machine when the Node is deleted.
package karpenter

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/crd"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/process"
)

var (
	nodePools   = crd.Kind{Group: "karpenter.sh", Version: "v1", Name: "NodePool", Plural: "nodepools"}
	nodeClaims  = crd.Kind{Group: "karpenter.sh", Version: "v1", Name: "NodeClaim", Plural: "nodeclaims"}
	nodeClasses = crd.Kind{Group: "karpenter.kwok.sh", Version: "v1alpha1", Name: "KWOKNodeClass", Plural: "kwoknodeclasses"}
)

const nodePoolName = "brokers"

// The zone and instance type of the lab's first machines. They differ from kwok's cheapest offering, which Karpenter
// chooses by default, so that a test can tell whether a new machine was modelled on the old one.
const (
	Zone         = "test-zone-b"
	InstanceType = "s-8x-amd64-linux"
)

const providerIDPrefix = "kwok://"

// Vendor gives the lab's machines the provider ids and labels that kwok's nodes have.
type Vendor struct{}

// CustomizeMachine implements cloud.Vendor.
func (Vendor) CustomizeMachine(machine *kubelet.Machine) {
	machine.ProviderID = providerIDPrefix + machine.Name
	maps.Copy(machine.Labels, map[string]string{
		"karpenter.sh/nodepool": nodePoolName, "karpenter.sh/capacity-type": "on-demand", nodeClasses.Group + "/kwoknodeclass": nodePoolName,
		corev1.LabelTopologyZone: Zone, corev1.LabelInstanceTypeStable: InstanceType, corev1.LabelArchStable: "amd64",
	})
}

// Start puts the lab's nodes into a NodePool that removes empty nodes immediately, and starts the controllers. They run
// until stop is called.
func Start(ctx context.Context, l *lab.Lab) (stop func(), _ error) {
	command := process.Command{Path: l.SoakTool("karpenter"), Env: []string{"KUBECONFIG=" + l.Kubeconfig}, LogFile: filepath.Join(l.LogDir(), "karpenter.log")}
	// Karpenter is started twice. The first start only installs the CRDs. Karpenter must not run while adoptNodes
	// creates NodeClaims for the existing nodes, or it would launch a second machine for each NodeClaim.
	program, err := process.Start(command)
	if err != nil {
		return nil, fmt.Errorf("%w: run `make soak-tools`", err)
	}
	err = program.Await(ctx, func(ctx context.Context) error {
		_, err := nodeClasses.Client(l.Dynamic, "").Create(ctx, nodeClasses.New(nodePoolName, crd.Fields{}), metav1.CreateOptions{})
		return err
	})
	program.Kill()
	if err == nil {
		err = adoptNodes(ctx, l)
	}
	if err == nil {
		program, err = process.Start(command)
	}
	if err != nil {
		return nil, err
	}
	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { runMachines(background, l) })
	return func() {
		cancel()
		running.Wait()
		program.Kill()
	}, nil
}

// adoptNodes creates the NodePool. For each existing node, it creates a NodeClaim whose status says that the node has
// already been launched.
func adoptNodes(ctx context.Context, l *lab.Lab) error {
	spec := crd.Fields{
		"nodeClassRef": crd.Fields{"group": nodeClasses.Group, "kind": nodeClasses.Name, "name": nodePoolName}, "expireAfter": "Never",
		"requirements": []crd.Fields{{"key": corev1.LabelArchStable, "operator": "In", "values": []string{"amd64"}}},
	}
	pool, err := nodePools.Client(l.Dynamic, "").Create(ctx, nodePools.New(nodePoolName, crd.Fields{
		"template":   crd.Fields{"metadata": crd.Fields{"labels": crd.Fields{cloud.RoleLabel: cloud.BrokerRole, "pool": "new"}}, "spec": spec},
		"disruption": crd.Fields{"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s", "budgets": []crd.Fields{{"nodes": "100%"}}},
	}), metav1.CreateOptions{})
	if err != nil {
		return err
	}
	nodes, err := l.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	nodeClaimClient := nodeClaims.Client(l.Dynamic, "")
	for _, node := range nodes.Items {
		nodeClaim := nodeClaims.New(node.Name, spec)
		nodeClaim.SetLabels(node.Labels)
		nodeClaim.SetOwnerReferences(nodePools.OwnerReferences(pool))
		if _, err := nodeClaimClient.Create(ctx, nodeClaim, metav1.CreateOptions{}); err != nil {
			return err
		}
		launched := crd.Fields{"type": "Launched", "status": "True", "reason": "Launched", "message": "", "lastTransitionTime": metav1.Now()}
		status := crd.Fields{
			"providerID": node.Spec.ProviderID, "capacity": node.Status.Capacity, "allocatable": node.Status.Allocatable,
			"conditions": []crd.Fields{launched},
		}
		if err := crd.Patch(ctx, nodeClaimClient, node.Name, crd.Fields{"status": status}, "status"); err != nil {
			return err
		}
	}
	return nil
}

// runMachines keeps one lab machine running for each registered Node until ctx ends. Whatever fails is retried in the
// next pass.
func runMachines(ctx context.Context, l *lab.Lab) {
	booted := map[string]bool{}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		nodes, err := l.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return
		}
		gone := maps.Clone(booted)
		for _, node := range nodes.Items {
			delete(gone, node.Name)
			if !booted[node.Name] && strings.HasPrefix(node.Spec.ProviderID, providerIDPrefix) && node.Labels["karpenter.sh/registered"] == "true" {
				booted[node.Name] = l.Cloud.State(node.Name, "") != cloud.Gone || boot(ctx, l, node) == nil
			}
		}
		for name := range gone {
			if l.Cloud.State(name, "") == cloud.Gone || l.Cloud.Remove(ctx, name) == nil {
				delete(booted, name)
			}
		}
	}, 200*time.Millisecond)
}

// boot starts the machine for a Node. It first sets the hostname label to the Node's name, as a kubelet would, because
// kwok sets the label to the NodeClaim's name.
func boot(ctx context.Context, l *lab.Lab, node corev1.Node) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, corev1.LabelHostname, node.Name)
	if _, err := l.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	return l.Cloud.AddNamed(ctx, node.Name, node.Labels[corev1.LabelTopologyZone], cloud.BrokerRole)
}
