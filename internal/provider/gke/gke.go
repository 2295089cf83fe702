// Package gke is the provider for Google Kubernetes Engine. It acts on the instance groups
// behind the node pools, which neither cordon nor drain, so that GKE's clock never starts.
package gke

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/backoff"
)

// GKE is a provider.Provider and a provider.Reviewer.
type GKE struct {
	settings Settings
	api      *api
}

// New checks the settings. It makes no request.
func New(settings Settings) (*GKE, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	return &GKE{settings: settings, api: &api{settings: settings, brake: backoff.Brake{Throttled: throttled}}}, nil
}

// Action is to replace.
func (*GKE) Action() model.MachineAction { return model.MachineReplace }

// Reboot refuses: a node's version comes from its pool.
func (*GKE) Reboot(context.Context, string, model.Machine) error {
	return provider.Refusef("the gke provider replaces machines, and does not reboot them")
}

// Add needs no request id, since a group takes each name once. It keeps
// the name back until the VM runs, because a stock-out shows only on the way there.
func (g *GKE) Add(ctx context.Context, key string, like model.Machine) (string, error) {
	cluster, err := g.api.cluster(ctx)
	if err != nil {
		return "", err
	}
	group, err := cluster.groupToFill(like)
	if err != nil {
		return "", err
	}
	base, err := g.api.baseName(ctx, group)
	if err != nil {
		return "", err
	}
	name := instanceName(base, key)
	members, err := g.api.members(ctx, group)
	if err != nil {
		return "", err
	}
	if member := members[name]; member != nil {
		return arrival(member)
	}
	operation, err := g.api.createInstance(ctx, group, name)
	if err == nil {
		err = failure("creating instance "+name, operation)
	}
	if err != nil {
		// Another attempt may have been quicker, or the answer lost.
		if members, _ := g.api.members(ctx, group); members[name] != nil {
			return arrival(members[name])
		}
	}
	return "", err
}

// instanceName keeps the group's prefix, by which the cluster autoscaler finds a machine's pool.
// The suffix is longer than GKE's own four characters, which would collide in a large pool.
func instanceName(base, key string) string {
	const longestName, suffix = 63, 10
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%.*s-%.*s", longestName-suffix-1, base, suffix, strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])))
}

// arrival gives the name of a member that has started.
func arrival(member *compute.ManagedInstance) (string, error) {
	switch {
	case leaving(member):
		return "", nil // it is ordered again once it has left
	case member.InstanceStatus == "RUNNING", member.CurrentAction == "NONE" && member.InstanceStatus != "":
		return member.Name, nil
	case member.LastAttempt == nil || member.LastAttempt.Errors == nil:
		return "", nil
	}
	var causes []string
	for _, cause := range member.LastAttempt.Errors.Errors {
		causes = append(causes, cause.Code+": "+cause.Message)
	}
	return "", provider.Refusef("instance %s cannot be created, and its group keeps trying: %.*s", member.Name, mostMessage, strings.Join(causes, "; "))
}

func leaving(member *compute.ManagedInstance) bool { return member.CurrentAction == "DELETING" }

// Remove can name a VM only by a name, which another VM may have taken since. So the request id comes
// from the key alone: Compute Engine answers a repeat with the first operation, and deletes nothing more.
func (g *GKE) Remove(ctx context.Context, key string, machine model.Machine) error {
	found, err := g.find(ctx, machine)
	switch {
	case err != nil:
		return err
	case found.member == nil && found.instance != nil:
		return provider.Refusef("instance %s is in no node pool of cluster %s", found.name, g.settings.Cluster)
	case found.member == nil || leaving(found.member):
		return nil
	}
	first, err := g.api.deleteInstance(ctx, found.group, found.name, uuid.NewSHA1(uuid.NameSpaceURL, []byte("decant:"+key)).String())
	if err != nil || first.Error == nil {
		return err
	}
	if err = g.removeAgain(ctx, found, first); err != nil && inconclusive(first) {
		return errors.New(err.Error()) // not wrapped: the first may have had its effect, so this must not pass for a Refusal
	}
	return err
}

// removeAgain follows a failed removal, whose id now gives the same failure for ever. Another id protects nothing.
func (g *GKE) removeAgain(ctx context.Context, found sighting, first *compute.Operation) error {
	if found.instance != nil && !notAfter(found.instance.CreationTimestamp, first.InsertTime) {
		return provider.Refusef("instance %s is not known to be the one whose removal was first ordered: check that it is empty, and delete it from group %s yourself", found.name, found.group.name)
	}
	again, err := g.api.deleteInstance(ctx, found.group, found.name, uuid.NewString())
	if err != nil {
		return err
	}
	return failure("deleting instance "+found.name, again)
}

// notAfter is false if either time cannot be read.
func notAfter(earlier, later string) bool {
	a, errA := time.Parse(time.RFC3339, earlier)
	b, errB := time.Parse(time.RFC3339, later)
	return errA == nil && errB == nil && !a.After(b)
}

// State says Gone only if there is no such VM, and no group that would create it again.
func (g *GKE) State(ctx context.Context, machine model.Machine) (provider.State, error) {
	found, err := g.find(ctx, machine)
	switch {
	case err != nil:
		return "", err
	case found.instance == nil && found.member == nil:
		return provider.Gone, nil
	case found.instance == nil:
		return provider.Pending, nil
	}
	switch status := found.instance.Status; status {
	case "PENDING", "PROVISIONING", "STAGING":
		return provider.Pending, nil
	case "TERMINATED", "STOPPED":
		return provider.Off, nil
	// A suspended machine is not off: its processes go on when it resumes.
	case "RUNNING", "PENDING_STOP", "STOPPING", "DEPROVISIONING", "REPAIRING", "SUSPENDING", "SUSPENDED":
		return provider.Running, nil
	default:
		return "", fmt.Errorf("instance %s has the unknown status %q", found.name, status)
	}
}

// sighting is a machine as its group and Compute Engine see it. Either can know it without the other.
type sighting struct {
	name     string
	group    group
	member   *compute.ManagedInstance
	instance *compute.Instance
}

func (g *GKE) find(ctx context.Context, machine model.Machine) (sighting, error) {
	at, err := g.settings.addressOf(machine)
	if err != nil {
		return sighting{}, err
	}
	cluster, err := g.api.cluster(ctx)
	if err != nil {
		return sighting{}, err
	}
	found, zones := sighting{name: at.name}, []string{at.zone}
	for _, group := range cluster.groupsOf(at.pool, at.zone) {
		members, err := g.api.members(ctx, group)
		if err != nil {
			return sighting{}, err
		}
		if found.member = members[at.name]; found.member != nil {
			found.group, zones = group, []string{group.zone}
			break
		}
		zones = append(zones, group.zone)
	}
	zones = slices.DeleteFunc(slices.Compact(zones), func(zone string) bool { return zone == "" })
	if len(zones) == 0 {
		return sighting{}, provider.Refusef("cluster %s has no node pool %s in which to look for %s", cluster.Name, at.pool, at.name)
	}
	for _, zone := range zones {
		if found.instance, err = g.api.instance(ctx, zone, at.name); err != nil || found.instance != nil {
			break
		}
	}
	return found, err
}
