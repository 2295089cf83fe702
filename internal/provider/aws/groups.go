package aws

import (
	"context"
	"maps"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/decant/decant/internal/provider"
)

// mostNames is how many groups one request may name.
const mostNames = 50

// group is an Auto Scaling group as it was when it was read.
type group struct {
	types.AutoScalingGroup
	name              string
	min, desired, max int
	tags              map[string]string
	states            map[string]types.LifecycleState // by instance
	// managed is the node group that it belongs to, if the settings name it in that way.
	managed *ekstypes.Nodegroup
}

func groupOf(described types.AutoScalingGroup) *group {
	g := &group{
		AutoScalingGroup: described, name: sdk.ToString(described.AutoScalingGroupName),
		min: int(sdk.ToInt32(described.MinSize)), desired: int(sdk.ToInt32(described.DesiredCapacity)), max: int(sdk.ToInt32(described.MaxSize)),
		tags: map[string]string{}, states: map[string]types.LifecycleState{},
	}
	for _, tag := range described.Tags {
		g.tags[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
	}
	for _, instance := range described.Instances {
		g.states[sdk.ToString(instance.InstanceId)] = instance.LifecycleState
	}
	return g
}

// String names the group as the settings do. A managed group's sizes are to be changed through EKS.
func (g *group) String() string {
	if g.managed != nil {
		return "node group " + sdk.ToString(g.managed.NodegroupName)
	}
	return "group " + g.name
}

func (g *group) tagsUnder(prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(g.tags)), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

func terminating(state types.LifecycleState) bool {
	return strings.HasPrefix(string(state), string(types.LifecycleStateTerminating)) || state == types.LifecycleStateTerminated
}

// counted reports whether an instance is part of its group's desired capacity, as one on standby or being detached is not.
func counted(state types.LifecycleState) bool {
	return state == types.LifecycleStateInService || strings.HasPrefix(string(state), string(types.LifecycleStatePending))
}

// holding returns nil if none of the groups lists the instance.
func holding(groups []*group, id string) *group {
	return first(groups, func(g *group) bool { return g.states[id] != "" })
}

func first[T any](all []*T, matches func(*T) bool) *T {
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i]
	}
	return nil
}

// groups reads the groups that the settings name. It leaves out those that do not exist, as an emptied one is usually deleted.
func (a *AWS) groups(ctx context.Context) ([]*group, error) { return a.groupsBy(ctx, a.nodeGroup) }

// groupsBy is groups, with the given way to look a managed node group up.
func (a *AWS) groupsBy(ctx context.Context, nodeGroup func(context.Context, string) (*ekstypes.Nodegroup, error)) ([]*group, error) {
	managers := map[string]*ekstypes.Nodegroup{}
	for _, name := range a.settings.groups() {
		managers[name] = nil
	}
	for _, name := range a.settings.nodeGroups() {
		managed, err := nodeGroup(ctx, name)
		if err != nil {
			return nil, err
		}
		if managed != nil && managed.Resources != nil {
			for _, backing := range managed.Resources.AutoScalingGroups {
				managers[sdk.ToString(backing.Name)] = managed
			}
		}
	}
	var groups []*group
	for names := range slices.Chunk(slices.Sorted(maps.Keys(managers)), mostNames) {
		some, err := a.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: names})
		if err != nil {
			return nil, err
		}
		groups = append(groups, some...)
	}
	for _, g := range groups {
		g.managed = managers[g.name]
	}
	return groups, nil
}

func (a *AWS) nodeGroup(ctx context.Context, name string) (*ekstypes.Nodegroup, error) {
	return a.nodeGroups.recall(name, func() (*ekstypes.Nodegroup, error) {
		reply, err := call(ctx, a.api, "eks:DescribeNodegroup", func(ctx context.Context, api *clients) (*eks.DescribeNodegroupOutput, error) {
			return api.eks.DescribeNodegroup(ctx, &eks.DescribeNodegroupInput{ClusterName: &a.settings.Cluster, NodegroupName: &name})
		})
		if rejectedWith(err, "ResourceNotFoundException", "") {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		return reply.Nodegroup, nil
	})
}

// taggedNodeGroup does without EKS, by the tags that it gives a node group's Auto Scaling groups. It tells only their names.
func (a *AWS) taggedNodeGroup(ctx context.Context, name string) (*ekstypes.Nodegroup, error) {
	named := []types.Filter{{Name: new("tag:eks:nodegroup-name"), Values: []string{name}}}
	groups, err := a.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{Filters: named})
	resources := &ekstypes.NodegroupResources{}
	for _, g := range groups {
		if g.tags["eks:cluster-name"] == a.settings.Cluster {
			resources.AutoScalingGroups = append(resources.AutoScalingGroups, ekstypes.AutoScalingGroup{Name: &g.name})
		}
	}
	return &ekstypes.Nodegroup{NodegroupName: &name, Resources: resources}, err
}

// reread returns nil if the group does not exist.
func (a *AWS) reread(ctx context.Context, name string) (*group, error) {
	groups, err := a.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}})
	return first(groups, func(g *group) bool { return g.name == name }), err
}

func (a *AWS) describeGroups(ctx context.Context, input autoscaling.DescribeAutoScalingGroupsInput) ([]*group, error) {
	return call(ctx, a.api, "autoscaling:DescribeAutoScalingGroups", func(ctx context.Context, api *clients) (groups []*group, _ error) {
		for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(api.scaling, &input); pages.HasMorePages(); {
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

// destination is the group that addTo names, or nil if it names none.
func (s Settings) destination(groups []*group) (*group, error) {
	if s.AddTo == (Destination{}) {
		return nil, nil
	}
	found := first(groups, func(g *group) bool {
		return g.name == s.AddTo.Group || g.managed != nil && sdk.ToString(g.managed.NodegroupName) == s.AddTo.NodeGroup
	})
	if found == nil {
		return nil, provider.Refusef("addTo names %s, which does not exist in %s: create it, or mend the name", s.AddTo.Group+s.AddTo.NodeGroup, s.Region)
	}
	return found, nil
}

func groupTag(name, key string) types.Tag {
	return types.Tag{ResourceType: new("auto-scaling-group"), ResourceId: &name, Key: &key}
}

func (a *AWS) tagGroup(ctx context.Context, name, key, value string) error {
	tag := groupTag(name, key)
	tag.Value, tag.PropagateAtLaunch = &value, new(false)
	_, err := call(ctx, a.api, "autoscaling:CreateOrUpdateTags", func(ctx context.Context, api *clients) (any, error) {
		return api.scaling.CreateOrUpdateTags(ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: []types.Tag{tag}})
	})
	return err
}

func (a *AWS) untagGroup(ctx context.Context, name string, keys ...string) error {
	if len(keys) == 0 {
		return nil
	}
	var tags []types.Tag
	for _, key := range keys {
		tags = append(tags, groupTag(name, key))
	}
	_, err := call(ctx, a.api, "autoscaling:DeleteTags", func(ctx context.Context, api *clients) (any, error) {
		return api.scaling.DeleteTags(ctx, &autoscaling.DeleteTagsInput{Tags: tags})
	})
	return err
}

// termination finds a group's latest attempt, of the last six weeks, to terminate an instance. It returns nil if there is none.
func (a *AWS) termination(ctx context.Context, name, id string) (*types.Activity, error) {
	input := &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: &name}
	return call(ctx, a.api, "autoscaling:DescribeScalingActivities", func(ctx context.Context, api *clients) (*types.Activity, error) {
		for pages := autoscaling.NewDescribeScalingActivitiesPaginator(api.scaling, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			for _, activity := range page.Activities {
				// No field names the instance.
				if words := strings.Fields(sdk.ToString(activity.Description)); slices.Contains(words, id) && words[0] == "Terminating" {
					return &activity, nil
				}
			}
		}
		return nil, nil
	})
}

// terminatedBy returns the group on whose record the instance was terminated, or nil. That record outlasts EC2's, which goes after an hour.
func (a *AWS) terminatedBy(ctx context.Context, groups []*group, id string) (*group, error) {
	name, err := a.departures.recall(id, func() (string, error) {
		for _, g := range groups {
			activity, err := a.termination(ctx, g.name, id)
			if err != nil || activity != nil && activity.StatusCode == types.ScalingActivityStatusCodeSuccessful {
				return g.name, err
			}
		}
		return "", nil
	})
	if err != nil {
		return nil, err
	}
	return first(groups, func(g *group) bool { return g.name == name }), nil
}
