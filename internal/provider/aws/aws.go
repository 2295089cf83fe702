// Package aws is the provider for EC2 Auto Scaling groups, those of EKS managed node groups included. docs/aws.md is its manual.
//
// What must outlast a worker is kept in tags on the groups and instances. Memory only saves requests.
package aws

import (
	"context"
	"time"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// AWS is a provider.Provider, Reviewer, Restrainer and Holder.
type AWS struct {
	settings Settings
	api      *connection

	nodeGroups *memo[*ekstypes.Nodegroup]    // by name; nil for one that does not exist
	hooks      *memo[*hook]                  // by group; nil if it lacks Decant's
	holds      *memo[provider.LifecycleHook] // by instance
	released   *memo[struct{}]               // by instance
	departures *memo[string]                 // the group that terminated an instance, or ""
	refusals   *memo[error]                  // by order
}

// New checks the settings. It makes no request.
func New(settings Settings) (*AWS, error) { return newWithClock(settings, time.Now) }

func newWithClock(settings Settings, now func() time.Time) (*AWS, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	return &AWS{
		settings:   settings,
		api:        &connection{region: settings.Region, endpoint: settings.Endpoint, throttled: newMemo[error](now, coolDown)},
		nodeGroups: newMemo[*ekstypes.Nodegroup](now, time.Minute),
		hooks:      newMemo[*hook](now, 10*time.Second),
		holds:      newMemo[provider.LifecycleHook](now, time.Minute),
		released:   newMemo[struct{}](now, time.Minute),
		departures: newMemo[string](now, 30*time.Second),
		refusals:   newMemo[error](now, coolDown),
	}, nil
}

// Action is to replace.
func (*AWS) Action() model.MachineAction { return model.MachineReplace }

// Reboot is never asked of a provider that replaces.
func (*AWS) Reboot(context.Context, string, model.Machine) error {
	return provider.Refusef("the AWS provider replaces machines, and does not reboot them")
}
