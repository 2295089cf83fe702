// Package gke is the provider for Google Kubernetes Engine. It creates and deletes instances in the managed instance
// groups behind the node pools. Those groups neither cordon nor drain a node, so GKE's time limit on drains never
// applies.
package gke

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// GKE replaces the machines of one GKE cluster. It does not reboot them, because a node's version is determined by its
// node pool.
type GKE struct {
	provider.ReplaceOnly
	settings Settings
	api      *api
}

var (
	_ provider.Provider         = (*GKE)(nil)
	_ provider.PlanReviewer     = (*GKE)(nil)
	_ provider.AccessProber     = (*GKE)(nil)
	_ provider.OwnershipChecker = (*GKE)(nil)
)

// New validates the settings and returns the provider. It makes no request.
func New(settings Settings) (*GKE, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	return &GKE{ReplaceOnly: provider.ReplaceOnly{Kind: "gke"}, settings: settings, api: newAPI(settings)}, nil
}

// Add creates an instance whose name is derived from the idempotency key. A repeated call cannot create a second
// instance, because an instance group accepts each name only once. Add returns "" until the VM has started, because a
// lack of capacity shows up only while the VM is starting.
func (g *GKE) Add(ctx context.Context, key string, oldMachine model.Machine) (string, error) {
	cluster, err := g.api.readCluster(ctx)
	if err != nil {
		return "", err
	}
	group, err := cluster.groupToGrow(oldMachine)
	if err != nil {
		return "", err
	}
	base, err := g.api.readBaseName(ctx, group)
	if err != nil {
		return "", err
	}
	name := instanceName(base, key)
	instances, err := g.api.listManagedInstances(ctx, group)
	if err != nil {
		return "", err
	}
	if managed := instances[name]; managed != nil {
		return nameIfStarted(managed)
	}
	operation, err := g.api.createInstance(ctx, group, name)
	if err == nil {
		err = operationError("creating instance "+name, operation)
	}
	if err != nil {
		// The instance may exist anyway, if another attempt was faster or the response was lost.
		if instances, _ := g.api.listManagedInstances(ctx, group); instances[name] != nil {
			return nameIfStarted(instances[name])
		}
	}
	return "", err
}

// instanceName derives an instance's name from the idempotency key. The name begins with the instance group's base
// name, by which the cluster autoscaler finds a machine's node pool. The suffix has ten characters, because with GKE's
// usual four, two keys could get the same name in a large node pool.
func instanceName(baseName, key string) string {
	const maxNameLength, suffixLength = 63, 10
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%.*s-%.*s", maxNameLength-suffixLength-1, baseName, suffixLength, strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])))
}

// nameIfStarted returns the instance's name once it has started, and "" before that. It returns a Refusal if the
// group's last attempt to create the instance failed.
func nameIfStarted(managed *compute.ManagedInstance) (string, error) {
	switch {
	case isDeleting(managed):
		return "", nil // Add creates the instance again once it is deleted.
	case managed.InstanceStatus == "RUNNING", managed.CurrentAction == "NONE" && managed.InstanceStatus != "":
		return managed.Name, nil
	case managed.LastAttempt == nil || managed.LastAttempt.Errors == nil:
		return "", nil
	}
	var causes []string
	for _, cause := range managed.LastAttempt.Errors.Errors {
		causes = append(causes, cause.Code+": "+cause.Message)
	}
	return "", provider.Refusef("instance %s cannot be created, and its group keeps trying: %.*s",
		managed.Name, provider.MaxQuoteLength, strings.Join(causes, "; "))
}

func isDeleting(managed *compute.ManagedInstance) bool { return managed.CurrentAction == "DELETING" }

// Remove deletes the machine's VM from its instance group. The API identifies a VM only by its name, so a repeated call
// could delete a newer VM of the same name. To prevent that, Remove derives the request id from the idempotency key.
// Compute Engine answers a repeated request id with the first operation, and deletes nothing more.
func (g *GKE) Remove(ctx context.Context, key string, machine model.Machine) error {
	found, err := g.findInstance(ctx, machine)
	switch {
	case err != nil:
		return err
	case found.groupEntry == nil && found.vm != nil:
		return provider.Refusef("instance %s is in no node pool of cluster %s", found.name, g.settings.Cluster)
	case found.groupEntry == nil || isDeleting(found.groupEntry):
		return nil
	}
	requestID := uuid.NewSHA1(uuid.NameSpaceURL, []byte("decant:"+key)).String()
	firstAttempt, err := g.api.deleteInstance(ctx, found.group, found.name, requestID)
	if err != nil || firstAttempt.Error == nil {
		return err
	}
	if err = g.retryRemoval(ctx, found, firstAttempt); err != nil && mayHaveTakenEffect(firstAttempt) {
		return errors.New(err.Error()) // Not wrapped: the first operation may have taken effect, so this must not be a Refusal.
	}
	return err
}

// retryRemoval repeats a failed deletion with a new request id, because the first id would always return the same
// failure. A request with a new id could delete a newer VM of the same name, so retryRemoval returns a Refusal if the
// VM was created after the first attempt.
func (g *GKE) retryRemoval(ctx context.Context, found instanceView, firstAttempt *compute.Operation) error {
	if found.vm != nil && !isAtOrBefore(found.vm.CreationTimestamp, firstAttempt.InsertTime) {
		return provider.Refusef("instance %s may be a newer VM than the one that Decant first tried to delete: "+
			"check that it has no data that you need, and delete it from group %s yourself", found.name, found.group.name)
	}
	secondAttempt, err := g.api.deleteInstance(ctx, found.group, found.name, uuid.NewString())
	if err != nil {
		return err
	}
	return operationError("deleting instance "+found.name, secondAttempt)
}

// isAtOrBefore reports whether the first RFC 3339 time is at or before the second. It returns false if either time is
// invalid.
func isAtOrBefore(first, second string) bool {
	a, errA := time.Parse(time.RFC3339, first)
	b, errB := time.Parse(time.RFC3339, second)
	return errA == nil && errB == nil && !a.After(b)
}

// State returns the VM's state. It returns Gone only if the VM does not exist and no instance group lists it, because a
// group would create a listed VM again.
func (g *GKE) State(ctx context.Context, machine model.Machine) (provider.State, error) {
	found, err := g.findInstance(ctx, machine)
	switch {
	case err != nil:
		return "", err
	case found.vm == nil && found.groupEntry == nil:
		return provider.Gone, nil
	case found.vm == nil:
		return provider.Pending, nil
	}
	switch status := found.vm.Status; status {
	case "PENDING", "PROVISIONING", "STAGING":
		return provider.Pending, nil
	case "TERMINATED", "STOPPED":
		return provider.Off, nil
	// A suspended machine is not off, because its processes continue when it resumes.
	case "RUNNING", "PENDING_STOP", "STOPPING", "DEPROVISIONING", "REPAIRING", "SUSPENDING", "SUSPENDED":
		return provider.Running, nil
	default:
		return "", fmt.Errorf("instance %s has the unknown status %q", found.name, status)
	}
}

// instanceView is a machine as two APIs report it: groupEntry comes from its instance group, and vm from Compute
// Engine's instances. Each of the two is nil if its API does not know the machine.
type instanceView struct {
	name       string
	group      instanceGroup
	groupEntry *compute.ManagedInstance
	vm         *compute.Instance
}

func (g *GKE) findInstance(ctx context.Context, machine model.Machine) (instanceView, error) {
	query, err := g.settings.instanceQueryFor(machine)
	if err != nil {
		return instanceView{}, err
	}
	cluster, err := g.api.readCluster(ctx)
	if err != nil {
		return instanceView{}, err
	}
	found, zones := instanceView{name: query.name}, []string{query.zone}
	for _, group := range cluster.groupsOf(query.pool, query.zone) {
		instances, err := g.api.listManagedInstances(ctx, group)
		if err != nil {
			return instanceView{}, err
		}
		found.groupEntry = instances[query.name]
		if found.groupEntry != nil {
			found.group, zones = group, []string{group.zone}
			break
		}
		zones = append(zones, group.zone)
	}
	zones = slices.DeleteFunc(slices.Compact(zones), func(zone string) bool { return zone == "" })
	if len(zones) == 0 {
		return instanceView{}, provider.Refusef("cluster %s has no node pool %s in which to look for %s", cluster.Name, query.pool, query.name)
	}
	for _, zone := range zones {
		if found.vm, err = g.api.readInstance(ctx, zone, query.name); err != nil || found.vm != nil {
			break
		}
	}
	return found, err
}

// StateIfOwned returns Foreign unless the machine's provider id is in this project. A node without a provider id is
// Foreign too, because State would search for the node's name and could wrongly report the machine as Gone.
func (g *GKE) StateIfOwned(ctx context.Context, machine model.Machine) (provider.State, error) {
	if _, err := g.settings.instanceQueryFor(machine); err == nil && machine.ProviderID != "" {
		return g.State(ctx, machine)
	}
	return provider.Foreign, nil
}

// Settings is the provider's section of the worker's configuration.
type Settings struct {
	Project string `json:"project"`
	// Location is the cluster's region or zone.
	Location string `json:"location"`
	Cluster  string `json:"cluster"`
	// NewPool is the node pool to which machines are added.
	NewPool string `json:"newPool"`
	// The endpoints override https://compute.googleapis.com and https://container.googleapis.com.
	ComputeEndpoint   string `json:"computeEndpoint"`
	ContainerEndpoint string `json:"containerEndpoint"`
}

var (
	namePattern = regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?$`)
	// Old projects have a domain in their id.
	projectPattern = regexp.MustCompile(`^([a-z0-9][-a-z0-9.]*:)?[a-z][-a-z0-9]*$`)
)

func (s Settings) validate() error {
	if !projectPattern.MatchString(s.Project) {
		return fmt.Errorf("project must be a project's id, not its name or number; it is %q", s.Project)
	}
	return cmp.Or(
		validateName("location", s.Location), validateName("cluster", s.Cluster), validateName("newPool", s.NewPool),
		validateEndpoint("computeEndpoint", s.ComputeEndpoint), validateEndpoint("containerEndpoint", s.ContainerEndpoint),
	)
}

func validateName(field, name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%s must be a name of lowercase letters, digits and hyphens; it is %q", field, name)
	}
	return nil
}

func validateEndpoint(field, endpoint string) error {
	u, err := url.Parse(endpoint)
	if endpoint == "" || err == nil && u.Host != "" && (endpoint == "https://"+u.Host || endpoint == "http://"+u.Host) {
		return nil
	}
	return fmt.Errorf("%s must be a scheme and a host, such as https://host, with nothing after it", field)
}

func (s Settings) clusterPath() string {
	return fmt.Sprintf("projects/%s/locations/%s/clusters/%s", s.Project, s.Location, s.Cluster)
}
