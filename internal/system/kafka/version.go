package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
)

// minLogDirsVersionForSpace is the version of DescribeLogDirs in Kafka 3.3. Earlier versions report no free space, so
// Decant could not check that a move fits on the receiving disks.
const minLogDirsVersionForSpace = 4

// errKafkaTooOld gives no exact Kafka version, because a broker reports only the request versions that it supports.
var errKafkaTooOld = &observed.UnsupportedError{System: "Kafka", Version: "3.2 or earlier", Minimum: "3.3"}

// checkReleaseOfOneBroker asks one broker, and fails if its Kafka release is too old. Call it before any request that
// an old broker would not understand.
func (c *cluster) checkReleaseOfOneBroker(ctx context.Context) error {
	answer, err := apiVersions(ctx, c.anyBroker())
	if err != nil {
		return err
	}
	if newest, _ := kversion.FromApiVersionsResponse(answer).LookupMaxKeyVersion(kmsg.DescribeLogDirs.Int16()); newest < minLogDirsVersionForSpace {
		return errKafkaTooOld
	}
	return nil
}

// checkReleaseOfEachBroker fails if any broker's Kafka release is too old. It checks nothing once an upgrade has begun
// and has recorded the cluster's id.
func (c *cluster) checkReleaseOfEachBroker(v *view) error {
	for _, d := range v.disks {
		if d.logDirsVersion < minLogDirsVersionForSpace && c.config.Ref.ID == "" {
			return errKafkaTooOld
		}
	}
	return nil
}

func apiVersions(ctx context.Context, from kmsg.Requestor) (*kmsg.ApiVersionsResponse, error) {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "decant", "1" // Kafka refuses a request without them
	answer, err := request.RequestWith(ctx, from)
	if err == nil {
		err = kerr.ErrorForCode(answer.ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("asking for the broker's versions: %w", err)
	}
	return answer, nil
}

// readMetadataVersion returns the numeric level of the cluster's metadata.version, or zero on ZooKeeper. After the
// brokers move to a newer Kafka release, the level stays the same until somebody raises it.
func readMetadataVersion(ctx context.Context, from kmsg.Requestor) (int16, error) {
	answer, err := apiVersions(ctx, from)
	if err != nil {
		return 0, err
	}
	feature, _ := lists.Find(answer.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool { return f.Name == "metadata.version" })
	return feature.MaxVersionLevel, nil
}

const (
	rolesKey     = "process.roles"
	zooKeeperKey = "zookeeper.connect"
	migrationKey = "zookeeper.metadata.migration.enable"
	votersKey    = "controller.quorum.voters"
)

var modeKeys = []string{rolesKey, zooKeeperKey, migrationKey}

// usesKRaft reports whether a broker runs on KRaft or on ZooKeeper. It fails unless the broker's settings show which,
// because guessing from a failed KRaft request would be unsafe.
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

// forwardingBroker is a broker that has just answered, and that can forward requests to the controllers.
type forwardingBroker struct {
	kmsg.Requestor
	usesKRaft bool
	// settings has the broker's modeKeys, and its settings about the voters and the balancers.
	settings configValues
}

// findForwarder returns the first live broker that answers. It may need several tries, because a broker that has just
// crashed is still listed as live.
func (c *cluster) findForwarder(ctx context.Context, v *view) (forwardingBroker, error) {
	var firstErr error
	for _, id := range v.liveIDs() {
		broker := c.client.Broker(id)
		settings, err := describeBroker(ctx, broker, id, append([]string{votersKey, reportersKey, selfBalancingKey, balancerTriggerKey}, modeKeys...)...)
		if err != nil {
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		kraft, err := usesKRaft(settings)
		if err != nil {
			return forwardingBroker{}, fmt.Errorf("broker %d: %w", id, err)
		}
		return forwardingBroker{Requestor: broker, usesKRaft: kraft, settings: settings}, nil
	}
	return forwardingBroker{}, firstErr
}
