package karpenter

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

const (
	zone         = "topology.kubernetes.io/zone"
	instanceType = "node.kubernetes.io/instance-type"
	family       = "karpenter.k8s.aws/instance-family"
	cpus         = "karpenter.k8s.aws/instance-cpu"
)

var old = model.Machine{Node: "old-0", Zone: "b", Labels: map[string]string{zone: "b", instanceType: "i3.large", family: "i3", cpus: "2", capacityTypeLabel: "on-demand", "team": "data"}}

func poolWith(t *testing.T, requirements string) (pool nodePool) {
	require.NoError(t, yaml.Unmarshal([]byte(`
metadata: {name: brokers, uid: pool, annotations: {karpenter.sh/nodepool-hash: "7", note: private}}
spec:
  template:
    metadata: {labels: {role: broker}}
    spec: {expireAfter: Never, nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: nvme}, requirements: [`+requirements+`]}`), &pool))
	return pool
}

func TestANewMachineMatchesTheOldOneWhereItsNodePoolAllows(t *testing.T) {
	in := func(key, values string) string {
		return fmt.Sprintf("{key: %s, operator: In, values: [%s]}", key, values)
	}
	for name, c := range map[string]struct {
		requirement string
		settings    Settings
		key, want   string
		refusal     string
	}{
		"the zone":                      {requirement: in(zone, "a, b"), key: zone, want: "[b]"},
		"on demand, if spot is allowed": {requirement: in(capacityTypeLabel, "spot, on-demand"), key: capacityTypeLabel, want: "[on-demand]"},
		"spot, if nothing else is":      {requirement: in(capacityTypeLabel, "spot"), key: capacityTypeLabel, want: "[spot]"},
		"the instance type":             {requirement: in(family, "i3, i4i"), key: instanceType, want: "[i3.large]"},
		"at its lower bound":            {requirement: "{key: " + cpus + ", operator: Gte, values: ['2']}", key: instanceType, want: "[i3.large]"},
		"the user's label":              {requirement: in("team", "web, data"), key: "team", want: "[data]"},
		"the NodePool's new types":      {requirement: in(instanceType, "i4i.large"), key: instanceType, want: "[i4i.large]"},
		"the settings' types":           {requirement: in(family, "i4i"), settings: Settings{InstanceTypes: []string{"i4i.xlarge"}}, key: instanceType, want: "[i4i.xlarge]"},
		"no type is known":              {requirement: in(family, "i4i"), refusal: "set the provider's instanceTypes"},
		"the zone has been dropped":     {requirement: in(zone, "a"), refusal: "does not allow the zone b"},
	} {
		t.Run(name, func(t *testing.T) {
			claim, err := c.settings.newNodeClaim(poolWith(t, c.requirement), old)
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				require.True(t, provider.IsRefusal(err))
				return
			}
			require.NoError(t, err)
			values := map[any]string{}
			for _, requirement := range claim.Object["spec"].(map[string]any)["requirements"].([]any) {
				values[requirement.(map[string]any)["key"]] += fmt.Sprint(requirement.(map[string]any)["values"])
			}
			require.Equal(t, c.want, values[c.key])
		})
	}
}

func TestANodeClaimBelongsToItsNodePool(t *testing.T) {
	claim, err := Settings{}.newNodeClaim(poolWith(t, "{key: team, operator: Exists}"), old)
	require.NoError(t, err)
	require.Equal(t, map[string]string{nodePoolLabel: "brokers", "karpenter.k8s.aws/ec2nodeclass": "nvme", "role": "broker", "team": "data"}, claim.GetLabels())
	require.Equal(t, map[string]string{"karpenter.sh/nodepool-hash": "7"}, claim.GetAnnotations())
	require.EqualValues(t, "pool", claim.GetOwnerReferences()[0].UID)
	require.Equal(t, "Never", claim.Object["spec"].(map[string]any)["expireAfter"])
}

func TestBadSettings(t *testing.T) {
	for want, settings := range map[string]Settings{`nodePool: "my pool"`: {NodePool: "my pool"}, `instanceTypes: "a, b"`: {InstanceTypes: []string{"a, b"}}} {
		_, err := New(settings, nil)
		require.ErrorContains(t, err, want)
	}
}
