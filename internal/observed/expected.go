package observed

import (
	"slices"

	"github.com/decant/decant/internal/model"
)

// ExpectDown has the cluster's health judged without the given members of the wave.
func (f *DiscoveredCluster) ExpectDown(waveMembers []model.WaveMember) {
	f.ExpectedDown = slices.DeleteFunc(slices.Clone(waveMembers), func(other model.WaveMember) bool { return other.Cluster != f.Ref.String() })
}

// ExpectDownWith is Excuse for a step that takes a member out. Where brokers vote, a rebuild costs a voter, so no other node's may be missing.
func (f *DiscoveredCluster) ExpectDownWith(member model.Member, waveMembers []model.WaveMember) {
	f.ExpectDown(append(slices.Clone(waveMembers), member.AsWaveMember()))
	if len(f.State.Rules().VotingBrokers(f.State.Brokers)) > 0 && member.RebuildsBroker() {
		f.ExpectedDown = slices.DeleteFunc(f.ExpectedDown, func(other model.WaveMember) bool { return other.Node != member.Node })
	}
}

func (f *DiscoveredCluster) ExpectsPodDown(name string) bool {
	return slices.ContainsFunc(f.ExpectedDown, func(other model.WaveMember) bool { return model.IsPod(other.Pod, other.GeneratedName, name) })
}

func (f *DiscoveredCluster) ExpectsBrokerDown(id int32) bool {
	return slices.ContainsFunc(f.ExpectedDown, func(other model.WaveMember) bool { return !other.NoBrokerID && other.ID == id })
}
