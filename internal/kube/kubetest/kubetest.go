// Package kubetest builds a kube.Client for tests, with the same kinds of workload and scale-down protection as a
// worker's client.
package kubetest

import (
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/clientset/clientsettest"
	"github.com/decant/decant/internal/workload/kinds"
)

// New returns a client of a fake API server.
func New(api kubernetes.Interface) *kube.Client { return NewWithConfig(api, nil) }

// NewWithConfig is like New, but for a test that needs a rest.Config.
func NewWithConfig(api kubernetes.Interface, config *rest.Config) *kube.Client {
	return kube.New(clientsettest.Wrap(api), config, kube.ReachDirect, kinds.All, conflicts.ScaleDownProtection())
}
