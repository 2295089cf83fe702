package aws

import (
	"context"
	"fmt"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/wording"
)

// noInstance has the form of an instance's id.
const noInstance = "i-00000000000000000"

// Probe reads the groups and their hooks, and asks EC2 for an instance.
func (a *AWS) Probe(ctx context.Context) (provider.ProbeResult, error) {
	groups, err := a.groups(ctx)
	if err != nil {
		return provider.ProbeResult{}, err
	}
	findings := provider.ProbeResult{NotChecked: "the IAM actions that launch, tag and terminate"}
	var seen []string
	absent := slices.Concat(a.settings.groups(), a.settings.nodeGroups())
	for _, g := range groups {
		guard, err := a.hook(ctx, g.name)
		if err != nil {
			return provider.ProbeResult{}, err
		}
		seen, findings.Warnings = append(seen, g.String()), append(findings.Warnings, g.hookNotes(a.settings.LifecycleHook, guard)...)
		absent = slices.DeleteFunc(absent, func(name string) bool {
			return name == g.name || g.managed != nil && name == sdk.ToString(g.managed.NodegroupName)
		})
	}
	if len(groups) == 0 {
		return provider.ProbeResult{}, provider.Refusef("none of %s exists in %s, in the account of these credentials", wording.Enumerate(absent), a.settings.Region)
	}
	if _, err := a.settings.destination(groups); err != nil {
		return provider.ProbeResult{}, err
	}
	if len(absent) > 0 {
		findings.Warnings = append(findings.Warnings, fmt.Sprintf("AWS has no group %s.", wording.Enumerate(absent)))
	}
	findings.Checked = fmt.Sprintf("read %s in %s, and EC2 answers", wording.Enumerate(seen), a.settings.Region)
	_, err = a.instance(ctx, noInstance)
	return findings, err
}
