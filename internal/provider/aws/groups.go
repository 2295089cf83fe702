package aws

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/provider"
)

// maxGroupsPerRequest is AWS's limit on the group names in one request.
const maxGroupsPerRequest = 50

// group is an Auto Scaling group, as it was when Decant read it.
type group struct {
	types.AutoScalingGroup
	name              string
	min, desired, max int
	tags              map[string]string
	lifecycleStates   map[string]types.LifecycleState // By instance id.
	// nodeGroup is the EKS managed node group that owns the group. It is nil unless the settings name that node group.
	nodeGroup *ekstypes.Nodegroup
}

func groupOf(described types.AutoScalingGroup) *group {
	g := &group{
		AutoScalingGroup: described, name: sdk.ToString(described.AutoScalingGroupName),
		min: int(sdk.ToInt32(described.MinSize)), desired: int(sdk.ToInt32(described.DesiredCapacity)), max: int(sdk.ToInt32(described.MaxSize)),
		tags: map[string]string{}, lifecycleStates: map[string]types.LifecycleState{},
	}
	for _, tag := range described.Tags {
		g.tags[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
	}
	for _, instance := range described.Instances {
		g.lifecycleStates[sdk.ToString(instance.InstanceId)] = instance.LifecycleState
	}
	return g
}

// String names the group for messages. If a managed node group owns the group, String names the node group instead,
// because the user must change that group's size through EKS.
func (g *group) String() string {
	if g.nodeGroup != nil {
		return "node group " + sdk.ToString(g.nodeGroup.NodegroupName)
	}
	return "group " + g.name
}

func (g *group) tagsWithPrefix(prefix string) []string {
	return lists.Filter(slices.Sorted(maps.Keys(g.tags)), func(key string) bool { return strings.HasPrefix(key, prefix) })
}

func isTerminating(state types.LifecycleState) bool {
	return strings.HasPrefix(string(state), string(types.LifecycleStateTerminating)) || state == types.LifecycleStateTerminated
}

// countsTowardsCapacity reports whether an instance is part of its group's desired capacity. An instance that is on
// standby or being detached is not.
func countsTowardsCapacity(state types.LifecycleState) bool {
	return state == types.LifecycleStateInService || strings.HasPrefix(string(state), string(types.LifecycleStatePending))
}

// groupContaining returns the group that lists the instance, or nil.
func groupContaining(groups []*group, id string) *group {
	return firstOrNil(groups, func(g *group) bool { return g.lifecycleStates[id] != "" })
}

// firstOrNil returns the first item that matches, or nil.
func firstOrNil[T any](all []*T, matches func(*T) bool) *T {
	item, _ := lists.Find(all, matches)
	return item
}

// readGroups reads the groups that the settings name. It skips groups that do not exist, because users usually delete a
// group once it is empty.
func (a *AWS) readGroups(ctx context.Context) ([]*group, error) {
	return a.readGroupsWith(ctx, a.readNodeGroup)
}

// readGroupsWith is like readGroups, but looks up managed node groups with the given function.
func (a *AWS) readGroupsWith(ctx context.Context, readNodeGroup func(context.Context, string) (*ekstypes.Nodegroup, error)) ([]*group, error) {
	nodeGroupByGroup := map[string]*ekstypes.Nodegroup{}
	for _, name := range a.settings.groupNames() {
		nodeGroupByGroup[name] = nil
	}
	for _, name := range a.settings.nodeGroupNames() {
		nodeGroup, err := readNodeGroup(ctx, name)
		if err != nil {
			return nil, err
		}
		if nodeGroup != nil && nodeGroup.Resources != nil {
			for _, backing := range nodeGroup.Resources.AutoScalingGroups {
				nodeGroupByGroup[sdk.ToString(backing.Name)] = nodeGroup
			}
		}
	}
	var groups []*group
	for names := range slices.Chunk(slices.Sorted(maps.Keys(nodeGroupByGroup)), maxGroupsPerRequest) {
		chunk, err := a.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: names})
		if err != nil {
			return nil, err
		}
		groups = append(groups, chunk...)
	}
	for _, g := range groups {
		g.nodeGroup = nodeGroupByGroup[g.name]
	}
	return groups, nil
}

// readGroup reads one group. It returns nil if the group does not exist.
func (a *AWS) readGroup(ctx context.Context, name string) (*group, error) {
	groups, err := a.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}})
	return firstOrNil(groups, func(g *group) bool { return g.name == name }), err
}

func (a *AWS) describeGroups(ctx context.Context, input autoscaling.DescribeAutoScalingGroupsInput) ([]*group, error) {
	return call(ctx, a.api, "autoscaling:DescribeAutoScalingGroups", func(ctx context.Context, api *clients) (groups []*group, _ error) {
		for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(api, &input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			for _, described := range page.AutoScalingGroups {
				groups = append(groups, groupOf(described))
			}
		}
		return groups, nil
	})
}

// destinationGroup returns the group that addTo names, or nil if addTo is not set.
func (s Settings) destinationGroup(groups []*group) (*group, error) {
	if s.AddTo == (Destination{}) {
		return nil, nil
	}
	found := firstOrNil(groups, func(g *group) bool {
		return g.name == s.AddTo.Group || g.nodeGroup != nil && sdk.ToString(g.nodeGroup.NodegroupName) == s.AddTo.NodeGroup
	})
	if found == nil {
		return nil, provider.Refusef("addTo names %s, which does not exist in %s: create the group, or correct the name",
			s.AddTo.Group+s.AddTo.NodeGroup, s.Region)
	}
	return found, nil
}

func groupTag(groupName, key string) types.Tag {
	return types.Tag{ResourceType: new("auto-scaling-group"), ResourceId: &groupName, Key: &key}
}

func (a *AWS) tagGroup(ctx context.Context, groupName, key, value string) error {
	tag := groupTag(groupName, key)
	tag.Value, tag.PropagateAtLaunch = &value, new(false)
	_, err := call(ctx, a.api, "autoscaling:CreateOrUpdateTags", func(ctx context.Context, api *clients) (any, error) {
		return api.CreateOrUpdateTags(ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: []types.Tag{tag}})
	})
	return err
}

func (a *AWS) untagGroup(ctx context.Context, groupName string, keys ...string) error {
	if len(keys) == 0 {
		return nil
	}
	tags := lists.Map(keys, func(key string) types.Tag { return groupTag(groupName, key) })
	_, err := call(ctx, a.api, "autoscaling:DeleteTags", func(ctx context.Context, api *clients) (any, error) {
		return api.DeleteTags(ctx, &autoscaling.DeleteTagsInput{Tags: tags})
	})
	return err
}

// eksTimeout limits how long readGroupsWithEKSFallback waits for EKS. It is short, so that there is still time to find
// the groups by their tags.
const eksTimeout = 3 * time.Second

// readNodeGroup reads a managed node group. It returns nil if the node group does not exist.
func (a *AWS) readNodeGroup(ctx context.Context, name string) (*ekstypes.Nodegroup, error) {
	return a.nodeGroups.getOrRead(name, func() (*ekstypes.Nodegroup, error) {
		reply, err := call(ctx, a.api, "eks:DescribeNodegroup", func(ctx context.Context, api *clients) (*eks.DescribeNodegroupOutput, error) {
			return api.DescribeNodegroup(ctx, &eks.DescribeNodegroupInput{ClusterName: &a.settings.Cluster, NodegroupName: &name})
		})
		if isRejectedWith(err, "ResourceNotFoundException", "") {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		return reply.Nodegroup, nil
	})
}

// nodeGroupFromTags finds a managed node group without calling EKS, by the tags that EKS puts on its Auto Scaling
// groups. The result has only the node group's name and the names of its Auto Scaling groups.
func (a *AWS) nodeGroupFromTags(ctx context.Context, name string) (*ekstypes.Nodegroup, error) {
	filters := []types.Filter{{Name: new("tag:eks:nodegroup-name"), Values: []string{name}}}
	groups, err := a.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{Filters: filters})
	resources := &ekstypes.NodegroupResources{}
	for _, g := range groups {
		if g.tags["eks:cluster-name"] == a.settings.Cluster {
			resources.AutoScalingGroups = append(resources.AutoScalingGroups, ekstypes.AutoScalingGroup{Name: &g.name})
		}
	}
	return &ekstypes.Nodegroup{NodegroupName: &name, Resources: resources}, err
}

// readGroupsWithEKSFallback is like readGroups, but finds a managed node group by tags if the request to EKS fails.
// Without that, an outage of EKS would hide an instance that waits at a lifecycle hook, and the hook would time out.
func (a *AWS) readGroupsWithEKSFallback(ctx context.Context) ([]*group, error) {
	eksCtx, cancel := context.WithTimeout(ctx, eksTimeout)
	defer cancel()
	return a.readGroupsWith(ctx, func(ctx context.Context, name string) (*ekstypes.Nodegroup, error) {
		if nodeGroup, err := a.readNodeGroup(eksCtx, name); err == nil {
			return nodeGroup, nil
		}
		return a.nodeGroupFromTags(ctx, name)
	})
}
