package worker

import (
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload/kinds"
	"github.com/decant/decant/test/installations"
)

var pasteable = regexp.MustCompile("`(clusters: [^`\n]*)`")

// No pod answers, so each cluster has a blocker that suggests two configuration entries. The first must keep the
// cluster. The second must exclude that cluster and no other.
func TestTheEntriesInABlockerWorkAsPasted(t *testing.T) {
	wantInFirstEntry := map[string]string{
		"bitnami":      "port: 9092, auth: {secret: YOUR-LOGIN-SECRET, mechanism: SCRAM-SHA-512}}]",
		"confluent":    "port: 9071, auth: {secret: YOUR-LOGIN-SECRET, mechanism: PLAIN}}]",
		"stackable":    "port: 9093, tls: {caSecret: YOUR-CA-SECRET}}]",
		"koperator":    "port: 29092}]",
		"redpanda-5.7": "system: redpanda, port: 9644}]",
	}
	for _, name := range []string{"bitnami", "bitnami-22", "bitnami-brokers", "by-hand", "confluent", "cp-helm", "koperator", "kubeblocks", "redpanda-5.7", "redpanda-pools", "stackable"} {
		in := installations.Load(t, name)
		find := func(configuration string) []*observed.DiscoveredCluster {
			config, err := ParseConfig([]byte(configuration))
			require.NoError(t, err, configuration)
			catalog, err := config.catalog(in)
			require.NoError(t, err)
			return catalog.Find(in.Running)
		}
		catalog, err := defaultConfig().catalog(in)
		require.NoError(t, err)
		snapshot := observed.Snapshot{Objects: inventory.Objects{Kinds: kinds.All, Pods: in.Running}, Clusters: find("")}
		for i, found := range snapshot.Clusters {
			cluster, err := catalog.Connect(t.Context(), found.Ref)
			if found.Err = err; err == nil {
				_, found.Err = cluster.Observe(t.Context())
				cluster.Close()
			}
			require.Error(t, found.Err, found.Ref)
			entries := pasteable.FindAllStringSubmatch(observed.UnreachableBlocker(found.Ref, catalog.Advise(t.Context(), snapshot, found)).Fix, -1)
			require.Len(t, entries, 2, found.Ref)
			if i == 0 {
				assert.Contains(t, entries[0][1], wantInFirstEntry[name])
			}

			own := func(other *observed.DiscoveredCluster) bool { return other.Ref == found.Ref && len(other.Pods) > 0 }
			kept, dropped := find(entries[0][1]), find(entries[1][1])
			require.True(t, slices.ContainsFunc(kept, own), entries[0][1])
			assert.True(t, kept[slices.IndexFunc(kept, own)].Configured, entries[0][1])
			assert.False(t, slices.ContainsFunc(dropped, own), entries[1][1])
			others := slices.DeleteFunc(dropped, func(other *observed.DiscoveredCluster) bool { return other.Ref == found.Ref })
			assert.Len(t, others, len(snapshot.Clusters)-1, entries[1][1])
		}
	}
}
