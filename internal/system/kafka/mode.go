package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	rolesKey     = "process.roles"
	zooKeeperKey = "zookeeper.connect"
	migrationKey = "zookeeper.metadata.migration.enable"
	votersKey    = "controller.quorum.voters"
)

var modeKeys = []string{rolesKey, zooKeeperKey, migrationKey}

// usesKRaft goes by what a broker's configuration says, and never by a request that failed.
func usesKRaft(settings config) (bool, error) {
	switch {
	case settings.value(rolesKey) != "":
		return true, nil
	case settings.value(zooKeeperKey) == "":
		return false, fmt.Errorf("its configuration shows neither %s nor %s", rolesKey, zooKeeperKey)
	case settings.value(migrationKey) == "true":
		return false, errors.New("it is migrating from ZooKeeper to KRaft, and cannot describe its controllers until that is done")
	}
	return false, nil
}

// gateway is a broker that has just answered, and can pass requests on to the controllers.
type gateway struct {
	kmsg.Requestor
	kraft bool
	// settings are the broker's voters, and those that tell of balancers.
	settings config
}

// findGateway tries every live broker, since one that has just crashed is still listed.
func (c *cluster) findGateway(ctx context.Context, v *view) (gateway, error) {
	var firstErr error
	for _, id := range v.liveIDs() {
		broker := c.client.Broker(id)
		settings, err := describeBroker(ctx, broker, id, append([]string{votersKey, reportersKey, selfBalancingKey, triggerKey}, modeKeys...)...)
		if err != nil {
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		kraft, err := usesKRaft(settings)
		if err != nil {
			return gateway{}, fmt.Errorf("broker %d: %w", id, err)
		}
		return gateway{Requestor: broker, kraft: kraft, settings: settings}, nil
	}
	return gateway{}, firstErr
}
