package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/model"
)

// Voter 0 leads, and voter 2 has lost its disk.
func TestVoterChange(t *testing.T) {
	old, empty, peer := replicaKey{2, directory{1}}, replicaKey{2, directory{2}}, replicaKey{1, directory{9}}
	type keys = []replicaKey
	for name, c := range map[string]struct {
		voters, observers, fetching keys
		remove, add                 *replicaKey
		waitFor                     string
	}{
		"no new disk yet":            {voters: keys{peer, old}, fetching: keys{peer}, waitFor: "controller 2"},
		"the new disk is behind":     {voters: keys{peer, old}, observers: keys{empty}, fetching: keys{peer}, waitFor: "controller 2"},
		"only a broker observes":     {voters: keys{peer, old}, observers: keys{{id: 7}}, fetching: keys{peer, {id: 7}}, waitFor: "controller 2"},
		"another voter is behind":    {voters: keys{peer, old}, observers: keys{empty}, fetching: keys{empty}, waitFor: "voter 1"},
		"ready to be replaced":       {voters: keys{peer, old}, observers: keys{empty}, fetching: keys{peer, empty}, remove: &old, add: &empty},
		"a crash after the removal":  {voters: keys{peer}, observers: keys{old, empty}, fetching: keys{peer, empty}, add: &empty},
		"removed, and not caught up": {voters: keys{peer}, observers: keys{old}, fetching: keys{peer}, waitFor: "controller 2"},
		"it has joined by itself":    {voters: keys{peer, empty}, observers: keys{old}},
		"the disk survived":          {voters: keys{peer, old}, fetching: keys{old}},
	} {
		var s quorumSamples
		for step := range int64(2) {
			offsets := map[replicaKey]int64{}
			for _, key := range c.fetching {
				offsets[key] = step
			}
			log := quorumOf(fetched(0, 8, 100+step, now))
			for _, key := range c.voters {
				log.CurrentVoters = append(log.CurrentVoters, fetched(key.id, key.directory[0], 100+offsets[key], now))
			}
			for _, key := range c.observers {
				log.Observers = append(log.Observers, fetched(key.id, key.directory[0], 100+offsets[key], now))
			}
			s = append(s, log)
		}
		next := s.voterChange(model.Voter{ID: 2, Directory: old.directory.String()})
		assert.Equal(t, c.remove, next.remove, name)
		assert.Equal(t, c.add, next.add, name)
		assert.Contains(t, next.waitFor, c.waitFor, name)
		assert.Equal(t, c.waitFor == "", next.waitFor == "", name)
	}
}
