package kubernetes_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/cloud"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/link"
	"github.com/decant/decant/upgrade"
)

// Listed objects share their maps with the store, so this test also checks that planning modifies none of them.
func TestThePlannerAcceptsTheSimulatedObjects(t *testing.T) {
	for _, storage := range []kubernetes.Storage{kubernetes.Local, kubernetes.Network, kubernetes.EmptyDir} {
		t.Run(string(storage), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				redpanda := brokers.New(brokers.Options{Kind: brokers.Redpanda, Namespace: namespace, Name: "broker", Brokers: 3})
				cluster := kubernetes.New(redpanda.Start)
				var nodes []string
				for i := range 3 {
					nodes = append(nodes, cluster.AddMachine(kubernetes.MachineSpec{Name: fmt.Sprint("node-", i), Zone: "a", Version: "v1.33.0"}).Name)
				}
				cluster.AddWorkload(kubernetes.Workload{Namespace: "web", Name: "shop", Replicas: 2, Nodes: nodes, MaxUnavailable: new(int32(1))})
				cluster.AddStatefulSet(kubernetes.StatefulSet{Storage: storage, Workload: kubernetes.Workload{
					Namespace: namespace, Name: "broker", Labels: redpanda.Labels(), Replicas: 3, Nodes: nodes, AntiAffinity: true, MaxUnavailable: new(int32(1)),
				}})
				for i := range 120 {
					if i == 60 {
						require.NoError(t, redpanda.CreateTopic(brokers.Topic{Name: "orders", Partitions: 1, Replicas: 3}))
					}
					time.Sleep(time.Second)
					redpanda.Step()
					cluster.Step()
				}
				stored := func() []byte {
					all, err := json.Marshal([]any{cluster.Nodes(), cluster.Pods(), cluster.PVCs(), cluster.Volumes(), cluster.StatefulSets(), cluster.PDBs()})
					require.NoError(t, err)
					return all
				}
				before, transport := stored(), serialTransport()
				client := kubetest.New(cluster.Client(transport))
				catalog, err := system.NewCatalog(client, link.Systems(transport, redpanda), nil)
				require.NoError(t, err)
				decision, err := activities.Decide(t.Context(), &activities.Activities{
					Kube: client, Catalog: catalog, Clock: clock.RealClock{},
					Providers: map[string]provider.Provider{"cloud": cloud.New(cluster, cloud.Options{}).Provider(transport)},
				}, owner, upgrade.Request{Nodes: nodes, Provider: "cloud"}.WithDefaults())
				require.NoError(t, err)
				require.Empty(t, decision.Plan.Blockers)
				require.Len(t, decision.Plan.Nodes, 3)
				for _, node := range decision.Plan.Nodes {
					require.Len(t, node.Members(), 1)
				}
				require.Equal(t, before, stored())
			})
		})
	}
}
