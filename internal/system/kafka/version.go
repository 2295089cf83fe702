package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
)

// firstLogDirsWithSpace is the version of DescribeLogDirs in Kafka 3.3. Earlier versions report no free space, so no
// move could be checked against a disk.
const firstLogDirsWithSpace = 4

// errTooOld names no exact release, because a broker reports only the request versions that it supports.
var errTooOld = &observed.UnsupportedError{System: "Kafka", Version: "3.2 or earlier", Minimum: "3.3"}

// checkRelease checks the release of any one broker, before Decant sends a request that an old broker would not
// understand.
func (c *cluster) checkRelease(ctx context.Context) error {
	answer, err := apiVersions(ctx, c.anyBroker())
	if err != nil {
		return err
	}
	if newest, _ := kversion.FromApiVersionsResponse(answer).LookupMaxKeyVersion(kmsg.DescribeLogDirs.Int16()); newest < firstLogDirsWithSpace {
		return errTooOld
	}
	return nil
}

// checkReleases checks the release of every broker. It does not stop an upgrade that has already recorded the cluster's
// id.
func (c *cluster) checkReleases(v *view) error {
	for _, d := range v.disks {
		if d.version < firstLogDirsWithSpace && c.config.Ref.ID == "" {
			return errTooOld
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

// metadataLevel returns the cluster's metadata.version, which stays below the brokers' release until somebody raises
// it. It is zero on ZooKeeper.
func metadataLevel(ctx context.Context, from kmsg.Requestor) (int16, error) {
	answer, err := apiVersions(ctx, from)
	if err != nil {
		return 0, err
	}
	feature, _ := lists.Find(answer.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool { return f.Name == "metadata.version" })
	return feature.MaxVersionLevel, nil
}
