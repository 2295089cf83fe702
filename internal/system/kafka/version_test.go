package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTheModeNeedsAPositiveAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		values       map[string]string
		kraft, fails bool
	}{
		"KRaft":                   {map[string]string{rolesKey: "broker"}, true, false},
		"migrated":                {map[string]string{rolesKey: "broker", zooKeeperKey: "zk:2181", migrationKey: "true"}, true, false},
		"ZooKeeper":               {map[string]string{rolesKey: "", zooKeeperKey: "zk:2181", migrationKey: "false"}, false, false},
		"with hidden controllers": {map[string]string{zooKeeperKey: "zk:2181", migrationKey: "true"}, false, true},
		"an empty answer":         {nil, false, true},
	} {
		settings := configValues{}
		for key, value := range c.values {
			settings[key] = kmsg.DescribeConfigsResponseResourceConfig{Value: &value}
		}
		kraft, err := usesKRaft(settings)
		assert.Equal(t, c.kraft, kraft, name)
		assert.Equal(t, c.fails, err != nil, name)
	}
}
