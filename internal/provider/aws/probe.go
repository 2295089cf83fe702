package aws

import (
	"context"
	"fmt"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/wording"
)

// placeholderInstanceID is well-formed, and belongs to no instance.
const placeholderInstanceID = "i-00000000000000000"

// Probe reads the groups and their hooks, and checks that EC2 allows reading instances.
func (a *AWS) Probe(ctx context.Context) (provider.ProbeResult, error) {
	groups, err := a.readGroups(ctx)
	if err != nil {
		return provider.ProbeResult{}, err
	}
	result := provider.ProbeResult{NotChecked: "the IAM actions that launch, tag and terminate"}
	var existing []string
	absent := slices.Concat(a.settings.groupNames(), a.settings.nodeGroupNames())
	for _, g := range groups {
		config, err := a.readHookConfig(ctx, g.name)
		if err != nil {
			return provider.ProbeResult{}, err
		}
		existing = append(existing, g.String())
		result.Warnings = append(result.Warnings, g.hookNotes(a.settings.LifecycleHook, config)...)
		absent = slices.DeleteFunc(absent, func(name string) bool {
			return name == g.name || g.nodeGroup != nil && name == sdk.ToString(g.nodeGroup.NodegroupName)
		})
	}
	if len(groups) == 0 {
		return provider.ProbeResult{}, provider.Refusef("none of %s exists in %s, in the account of these credentials",
			wording.Enumerate(absent), a.settings.Region)
	}
	if _, err := a.settings.destinationGroup(groups); err != nil {
		return provider.ProbeResult{}, err
	}
	if len(absent) > 0 {
		result.Warnings = append(result.Warnings, fmt.Sprintf("AWS has no group %s.", wording.Enumerate(absent)))
	}
	result.Checked = fmt.Sprintf("read %s in %s, and EC2 answers", wording.Enumerate(existing), a.settings.Region)
	_, err = a.readInstance(ctx, placeholderInstanceID)
	return result, err
}
