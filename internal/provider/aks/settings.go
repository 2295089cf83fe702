package aks

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"

	"github.com/google/uuid"
)

// Settings is the provider's section of the worker's configuration.
type Settings struct {
	Subscription  string `json:"subscription"`
	ResourceGroup string `json:"resourceGroup"`
	Cluster       string `json:"cluster"`
	// NewPools maps a zone label to the node pool that gets the new machines of that zone. Each zone needs its own
	// pool, because AKS cannot be told in which zone to raise a count.
	NewPools map[string]string `json:"newPools"`
	// Endpoint overrides https://management.azure.com.
	Endpoint string `json:"endpoint"`
}

var (
	resourceGroupPattern = regexp.MustCompile(`^[-\pL\pN_.()]*[-\pL\pN_()]$`)
	clusterPattern       = regexp.MustCompile(`^[a-zA-Z0-9][-\w]*$`)
	poolPattern          = regexp.MustCompile(`^[a-z][a-z0-9]{0,11}$`)
)

func (s Settings) validate() error {
	endpoint, err := url.Parse(s.Endpoint)
	switch {
	case uuid.Validate(s.Subscription) != nil:
		return fmt.Errorf("subscription must be a subscription's id, not its name; it is %q", s.Subscription)
	case !resourceGroupPattern.MatchString(s.ResourceGroup):
		return fmt.Errorf("resourceGroup must be the name of the cluster's resource group; it is %q", s.ResourceGroup)
	case !clusterPattern.MatchString(s.Cluster):
		return fmt.Errorf("cluster must be a cluster's name; it is %q", s.Cluster)
	case len(s.NewPools) == 0:
		return errors.New("newPools must name a node pool for each zone")
	case s.Endpoint != "" && (err != nil || endpoint.Host == "" || s.Endpoint != "https://"+endpoint.Host):
		return errors.New("endpoint must be https:// and a host, with nothing after it")
	}
	for _, zone := range slices.Sorted(maps.Keys(s.NewPools)) {
		if !poolPattern.MatchString(s.NewPools[zone]) {
			return fmt.Errorf("newPools.%s must be a name of at most 12 lowercase letters and digits; it is %q", zone, s.NewPools[zone])
		}
	}
	return nil
}

func (s Settings) newPools() []string { return slices.Compact(slices.Sorted(maps.Values(s.NewPools))) }

func (s Settings) clusterPath() string {
	return fmt.Sprintf("/subscriptions/%s/resourceGroups/%s/providers/Microsoft.ContainerService/managedClusters/%s",
		s.Subscription, url.PathEscape(s.ResourceGroup), s.Cluster)
}

func (s Settings) poolPath(pool string) string {
	return s.clusterPath() + "/agentPools/" + url.PathEscape(pool)
}
