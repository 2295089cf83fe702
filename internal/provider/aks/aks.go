// Package aks is the provider for Azure Kubernetes Service. It adds a machine by raising a node pool's count, and
// deletes machines by name. Neither operation drains a node, so AKS's time limit on drains never applies.
package aks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// AKS replaces the machines of one AKS cluster. It does not reboot them, because a node's version is determined by its
// node pool.
type AKS struct {
	provider.ReplaceOnly
	settings Settings
	api      *api
	now      func() time.Time
}

var (
	_ provider.Provider             = (*AKS)(nil)
	_ provider.PlanReviewer         = (*AKS)(nil)
	_ provider.AccessProber         = (*AKS)(nil)
	_ provider.AutoscalingSuspender = (*AKS)(nil)
	_ provider.OwnershipChecker     = (*AKS)(nil)
)

// New validates the settings and returns the provider. It makes no request.
func New(settings Settings) (*AKS, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	return &AKS{ReplaceOnly: provider.ReplaceOnly{Kind: "aks"}, settings: settings, api: newAPI(settings), now: time.Now}, nil
}

// Add adds a machine by scaling up a node pool. Each call takes the next step of the scale-up that the idempotency key
// identifies. Scale-ups of the same node pool run one after another, because AKS runs only one operation on a node pool
// at a time.
func (a *AKS) Add(ctx context.Context, key string, oldMachine model.Machine) (string, error) {
	poolName, err := a.settings.poolToGrow(oldMachine)
	if err != nil {
		return "", err
	}
	pool, err := a.api.readPool(ctx, poolName)
	if err != nil {
		return "", err
	}
	records, err := scaleUpsOf(pool)
	if node := records[recordTagFor(key)].Node; err != nil || node != "" {
		return node, err
	}
	if mustWait, err := records.mustWait(pool, a.now()); mustWait {
		return "", err
	}
	vms, err := a.api.listPoolVMs(ctx, poolName)
	if err != nil {
		return "", err
	}
	step := records.nextStep(key, pool, vms, a.now())
	if step.records == nil {
		return step.node, step.err
	}
	if err := pool.checkCanAdd(oldMachine.Zone); err != nil {
		return "", err
	}
	if err := a.api.putPool(ctx, pool, step.count, step.records.mergeIntoTags(pool)); err != nil && !isConflict(err) {
		return "", err
	}
	return "", step.err
}

func (s Settings) poolToGrow(oldMachine model.Machine) (string, error) {
	if name := s.NewPools[oldMachine.Zone]; name != "" {
		return name, nil
	}
	return "", provider.Refusef("newPools names no node pool for the zone %q, where %s is", oldMachine.Zone, oldMachine.Node)
}

// SuspendAutoscaling does nothing. It exists because Decant calls EndRun only on an AutoscalingSuspender.
func (*AKS) SuspendAutoscaling(context.Context, string, []model.Machine) error { return nil }

// EndRun removes the tags that record the run's scale-ups from the node pools in Settings.NewPools.
func (a *AKS) EndRun(ctx context.Context, runID string) error {
	for _, name := range a.settings.poolsToGrow() {
		if err := a.removeRunTags(ctx, name, runID); err != nil {
			return err
		}
	}
	return nil
}

func (a *AKS) removeRunTags(ctx context.Context, poolName, runID string) error {
	pool, err := a.api.readPool(ctx, poolName)
	if notFoundCode(err) == "NotFound" {
		return nil
	}
	if err != nil {
		return err
	}
	records, err := scaleUpsOf(pool)
	if err != nil {
		return err
	}
	before := len(records)
	maps.DeleteFunc(records, func(_ string, r scaleUp) bool { return r.RunDigest == digest(runID) })
	switch {
	case len(records) == before:
		return nil
	case pool.isBusy():
		return fmt.Errorf("node pool %s is in the state %s, so Decant cannot remove its tags until that operation has ended",
			poolName, pool.ProvisioningState)
	case pool.ProvisioningState != succeeded || pool.isUpgrading():
		// Keep the tags, because any PUT would resume the pool's unfinished operation. The next scale-up also needs the
		// record of a scale-up that has no node yet.
		return nil
	}
	machines, err := a.api.listMachineNames(ctx, poolName)
	if err != nil {
		return err
	}
	return a.api.putPool(ctx, pool, max(pool.Count, len(machines)), records.mergeIntoTags(pool))
}

// Settings is the provider's section of the worker's configuration.
type Settings struct {
	Subscription  string `json:"subscription"`
	ResourceGroup string `json:"resourceGroup"`
	Cluster       string `json:"cluster"`
	// NewPools maps a zone label to the node pool that gets the new machines of that zone. Each zone needs its own node
	// pool, because AKS cannot be told in which zone to add a machine.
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

func (s Settings) poolsToGrow() []string {
	return slices.Compact(slices.Sorted(maps.Values(s.NewPools)))
}

func (s Settings) clusterPath() string {
	return fmt.Sprintf("/subscriptions/%s/resourceGroups/%s/providers/Microsoft.ContainerService/managedClusters/%s",
		s.Subscription, url.PathEscape(s.ResourceGroup), s.Cluster)
}

func (s Settings) poolPath(pool string) string {
	return s.clusterPath() + "/agentPools/" + url.PathEscape(pool)
}
