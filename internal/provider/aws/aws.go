// Package aws is the provider for EC2 Auto Scaling groups, including those of EKS managed node groups. docs/reference/clouds.md
// describes it for users.
//
// All state that must survive a worker is stored in tags on the groups and instances. The caches only reduce the
// number of API calls.
package aws

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"time"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/provider"
)

// AWS replaces the instances of the configured Auto Scaling groups.
type AWS struct {
	provider.ReplaceOnly
	settings Settings
	api      *connection

	nodeGroups        *cache[*ekstypes.Nodegroup]    // By name. The value is nil if the node group does not exist.
	hookConfigs       *cache[*hookConfig]            // By group name. The value is nil if the group lacks Decant's hook.
	activeHooks       *cache[provider.LifecycleHook] // By instance id and lifecycle state.
	releasedHooks     *cache[struct{}]               // The hooks that Decant has just released.
	terminatedByGroup *cache[string]                 // By instance id: the group that terminated the instance, or "".
	addRefusals       *cache[error]                  // Recent refusals of Add, by a hash of its idempotency key.
}

var (
	_ provider.Provider             = (*AWS)(nil)
	_ provider.PlanReviewer         = (*AWS)(nil)
	_ provider.AccessProber         = (*AWS)(nil)
	_ provider.AutoscalingSuspender = (*AWS)(nil)
	_ provider.LifecycleHookManager = (*AWS)(nil)
	_ provider.OwnershipChecker     = (*AWS)(nil)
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
		releasedHooks:     newCache[struct{}](now, time.Minute),
		terminatedByGroup: newCache[string](now, 30*time.Second),
		addRefusals:       newCache[error](now, coolDown),
	}, nil
}

// Settings is the provider's section of the worker's configuration. Credentials come from the SDK's default chain.
type Settings struct {
	Region string `json:"region"`
	// Groups are the names of Auto Scaling groups.
	Groups []string `json:"groups"`
	// Cluster is the EKS cluster of every node group that the settings name.
	Cluster    string   `json:"cluster"`
	NodeGroups []string `json:"nodeGroups"`
	// AddTo is the group in which new machines start. By default a new machine starts in the old machine's group.
	AddTo    Destination `json:"addTo"`
	NodeName nodeNaming  `json:"nodeName"`
	// LifecycleHook names the termination lifecycle hook at which instances wait for Decant.
	LifecycleHook string `json:"lifecycleHook"`
	// Endpoint overrides the endpoints of Auto Scaling, EC2 and EKS.
	Endpoint string `json:"endpoint"`
}

// Destination is an Auto Scaling group or a managed node group.
type Destination struct {
	Group     string `json:"group"`
	NodeGroup string `json:"nodeGroup"`
}

// nodeNaming says what an instance's Node is named after.
type nodeNaming string

// The values of nodeNaming. The default is nameByPrivateDNS.
const (
	nameByPrivateDNS nodeNaming = "privateDNSName"
	nameByInstanceID nodeNaming = "instanceID"
)

var (
	regionPattern   = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-\d+$`)
	hookNamePattern = regexp.MustCompile(`^[A-Za-z0-9_/-]{0,255}$`)
)

func (s Settings) validate() error {
	switch {
	case !regionPattern.MatchString(s.Region):
		return errors.New("region must name an AWS region, such as eu-west-1")
	case len(s.Groups)+len(s.NodeGroups) == 0:
		return errors.New("groups or nodeGroups must name the groups that Decant may change")
	case slices.Contains(s.Groups, "") || slices.Contains(s.NodeGroups, ""):
		return errors.New("groups and nodeGroups must not contain an empty name")
	case s.AddTo.Group != "" && s.AddTo.NodeGroup != "":
		return errors.New("addTo takes a group or a nodeGroup, not both")
	case s.Cluster == "" && len(s.nodeGroupNames()) > 0:
		return errors.New("cluster must name the EKS cluster of the node groups")
	case s.Cluster != "" && len(s.nodeGroupNames()) == 0:
		return errors.New("cluster has no effect without nodeGroups")
	case s.NodeName != "" && s.NodeName != nameByPrivateDNS && s.NodeName != nameByInstanceID:
		return fmt.Errorf("nodeName must be %s or %s", nameByPrivateDNS, nameByInstanceID)
	case !hookNamePattern.MatchString(s.LifecycleHook):
		return errors.New("lifecycleHook must be the name of a hook: letters, digits, -, _ and /")
	case s.Endpoint != "" && !isSafeToShowURL(s.Endpoint):
		return errors.New("endpoint must be an http or https URL with no user and no query")
	}
	return nil
}

// isSafeToShowURL reports whether text is an HTTP URL with no user and no query. Those parts may be secret, and the SDK
// puts the URL in its errors.
func isSafeToShowURL(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https") && parsed.User == nil && parsed.RawQuery == ""
}

func (s Settings) groupNames() []string     { return withOptionalName(s.Groups, s.AddTo.Group) }
func (s Settings) nodeGroupNames() []string { return withOptionalName(s.NodeGroups, s.AddTo.NodeGroup) }

func withOptionalName(names []string, name string) []string {
	if name == "" {
		return names
	}
	return lists.AppendNew(slices.Clone(names), name)
}
