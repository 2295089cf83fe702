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

// usesKRaft reports whether a broker runs on KRaft. It needs a positive answer in the configuration, and never infers
// the mode from a failed request.
func usesKRaft(settings configValues) (bool, error) {
	switch {
	case settings.value(rolesKey) != "":
		return true, nil
	case settings.value(zooKeeperKey) == "":
		return false, fmt.Errorf("the broker's configuration has neither %s nor %s", rolesKey, zooKeeperKey)
	case settings.value(migrationKey) == "true":
		return false, errors.New("the cluster is migrating from ZooKeeper to KRaft, and cannot describe its controllers until that is done")
	}
	return false, nil
}

// forwarder is a broker that has just answered, and that can forward requests to the controllers.
type forwarder struct {
	kmsg.Requestor
	kraft bool
	// settings has the broker's settings for the mode, the voters and the balancers.
	settings configValues
}

// findForwarder tries every live broker, because a broker that has just crashed is still listed as live.
func (c *cluster) findForwarder(ctx context.Context, v *view) (forwarder, error) {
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
			return forwarder{}, fmt.Errorf("broker %d: %w", id, err)
		}
		return forwarder{Requestor: broker, kraft: kraft, settings: settings}, nil
	}
	return forwarder{}, firstErr
}
