package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestACordonCoversAllDirectoriesAndRemembersWhatItReplaces(t *testing.T) {
	const dirs = "/data-0/log,/data-1/log/"
	const dynamic, static = kmsg.ConfigSourceDynamicBrokerConfig, kmsg.ConfigSourceStaticBrokerConfig
	for name, c := range map[string]struct {
		value   string
		source  kmsg.ConfigSource
		entered *cordonChange
		want    *cordonChange
	}{
		"none":                       {"", kmsg.ConfigSourceDefaultConfig, nil, &cordonChange{Set: dirs}},
		"one directory":              {"/data-0/log", dynamic, nil, &cordonChange{Before: "/data-0/log", Set: dirs}},
		"one directory, in the file": {"/data-0/log", static, nil, &cordonChange{Set: dirs}},
		"all, in the file":           {"*", static, nil, nil},
		"all, by their names":        {dirs, dynamic, nil, nil},
		"Decant's":                   {dirs, dynamic, &cordonChange{Set: dirs}, nil},
		"a stale read of Decant's":   {dirs, dynamic, &cordonChange{Before: "/data-0/log", Set: dirs, Restored: true}, &cordonChange{Before: "/data-0/log", Set: dirs}},
		"narrowed by a user":         {"/data-1/log/", dynamic, &cordonChange{Set: dirs}, &cordonChange{Before: "/data-1/log/", Set: dirs}},
		"replaced by a user's *":     {"*", dynamic, &cordonChange{Set: dirs}, nil},
	} {
		undo, settings := newUndoEntries(), overrides{"log.dirs": dirs, cordonKey: c.value}.described(c.source)
		if c.entered != nil {
			undo.Cordons[0] = *c.entered
		}
		if assert.Equal(t, c.want != nil, undo.recordCordon(0, settings), name) && c.want != nil {
			assert.Equal(t, *c.want, undo.Cordons[0], name)
		}
	}
}
