package gke

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/api/container/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/gke"
)

func TestReviewNotesWhatGKEMayDoAndListsEachGroupOnce(t *testing.T) {
	f := newFixture(t)
	var machines []model.Machine
	for i := range 8 {
		machines = append(machines, f.boot(fmt.Sprint("old-", i), fake.OldPool, []string{zoneA, zoneB}[i%2]))
	}
	f.ChangePool(fake.NewPool, func(pool *fake.Pool) { *pool = fake.Pool{Status: "RUNNING", Autoscaling: true} })
	f.ChangePool(fake.OldPool, func(pool *fake.Pool) { pool.Status = "RECONCILING" })
	notes, err := f.provider().Review(t.Context(), machines)
	require.NoError(t, err)
	require.Len(t, notes, 5)
	for i, text := range []string{"pool new, on version 1.34.3", "new has the autoscaler on", "old is being changed", "old has auto-upgrade on", "old has auto-repair on"} {
		assert.Contains(t, notes[i], text)
	}
	assert.Len(t, f.Requests(), 5, "the cluster, and two pages for each of two groups")

	notes, err = f.provider().Review(t.Context(), []model.Machine{f.boot("new-0", fake.NewPool, zoneA)})
	require.NoError(t, err)
	assert.Contains(t, notes[1], "in node pool new already")
}

func TestUnsuitableNewPoolsAreRefused(t *testing.T) {
	const url = "https://www.googleapis.com/compute/v1/projects/p/zones/zone-a/instanceGroupManagers/"
	for text, change := range map[string]func(*container.Cluster, *model.Machine){
		"Autopilot":          func(c *container.Cluster, _ *model.Machine) { c.Autopilot = &container.Autopilot{Enabled: true} },
		"no node pool new":   func(c *container.Cluster, _ *model.Machine) { c.NodePools = nil },
		"the state STOPPING": func(c *container.Cluster, _ *model.Machine) { c.NodePools[0].Status = "STOPPING" },
		"no zone label":      func(_ *container.Cluster, m *model.Machine) { m.Zone = "" },
		"not in zone zone-b": func(_ *container.Cluster, m *model.Machine) { m.Zone = zoneB },
		"blue-green": func(c *container.Cluster, _ *model.Machine) {
			c.NodePools[0].InstanceGroupUrls = []string{url + "blue", url + "green"}
		},
	} {
		found := &container.Cluster{Name: "main", NodePools: []*container.NodePool{{Name: "new", InstanceGroupUrls: []string{url + "blue"}}}}
		like := model.Machine{Node: "old-0", Zone: zoneA}
		change(found, &like)
		c, err := clusterOf(found, Settings{Cluster: "main", NewPool: "new"})
		require.NoError(t, err)
		_, err = c.groupToGrow(like)
		providertest.RequireRefusal(t, err, text)
	}
}

func TestAProbeOnlyReadsAndNamesWhatIsWrong(t *testing.T) {
	f := newFixture(t)
	result, err := f.provider().Probe(t.Context())
	require.NoError(t, err)
	require.Contains(t, result.Checked, "node pool "+f.settings.NewPool)
	require.Equal(t, []string{"clusters.get", "listManagedInstances"}, f.Requests())

	for method, permission := range map[string]string{"clusters.get": "container.clusters.get", "listManagedInstances": "compute.instanceGroupManagers.get"} {
		grant := f.Deny(method)
		_, err = f.provider().Probe(t.Context())
		providertest.RequireRefusal(t, err, permission)
		grant()
	}
	_, err = f.provider(func(s *Settings) { s.NewPool = "misspelt" }).Probe(t.Context())
	providertest.RequireRefusal(t, err, "has no node pool misspelt")
}
