// Package aws is the provider for EC2 Auto Scaling groups, including those of EKS managed node groups. docs/reference/clouds.md
// describes it for users.
//
// All state that must survive a worker is stored in tags on the groups and instances. The caches only reduce the
// number of API calls.
package aws

import (
	"time"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/decant/decant/internal/provider"
)

// AWS replaces the instances of the configured Auto Scaling groups.
type AWS struct {
	provider.ReplaceOnly
	settings Settings
	api      *connection

	nodeGroups  *cache[*ekstypes.Nodegroup] // By name. The value is nil if the node group does not exist.
	hookConfigs *cache[*hookConfig]         // By group name. The value is nil if the group lacks Decant's hook.
	// By instance id and lifecycle state.
	activeHooks *cache[provider.LifecycleHook] // by instance
	// The lifecycle actions that Decant has just completed. Release makes the keys.
	completedHooks    *cache[struct{}] // The lifecycle actions that Decant has just completed, by instance.
	terminatedByGroup *cache[string]   // By instance id: the group that terminated the instance, or "".
	addRefusals       *cache[error]    // Recent refusals of Add, by a hash of its idempotency key.
}

var (
	_ provider.Provider             = (*AWS)(nil)
	_ provider.PlanReviewer         = (*AWS)(nil)
	_ provider.AccessProber         = (*AWS)(nil)
	_ provider.AutoscalingSuspender = (*AWS)(nil)
	_ provider.LifecycleHookManager = (*AWS)(nil)
	_ provider.StateReader          = (*AWS)(nil)
)

// New validates the settings and returns the provider. It makes no request.
func New(settings Settings) (*AWS, error) { return newWithClock(settings, time.Now) }

func newWithClock(settings Settings, now func() time.Time) (*AWS, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	return &AWS{
		ReplaceOnly:       provider.ReplaceOnly{Kind: "AWS"},
		settings:          settings,
		api:               &connection{region: settings.Region, endpoint: settings.Endpoint, throttlingErrors: newCache[error](now, coolDown)},
		nodeGroups:        newCache[*ekstypes.Nodegroup](now, time.Minute),
		hookConfigs:       newCache[*hookConfig](now, 10*time.Second),
		activeHooks:       newCache[provider.LifecycleHook](now, time.Minute),
		completedHooks:    newCache[struct{}](now, time.Minute),
		terminatedByGroup: newCache[string](now, 30*time.Second),
		addRefusals:       newCache[error](now, coolDown),
	}, nil
}
