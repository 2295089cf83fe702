//go:build soak

package e2e

// Each test runs a version of Kafka or Kubernetes that only `make soak-tools` installs, or compares another version
// with it.

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

const cordonedDirs = "cordoned.log.dirs"

func TestEverySupportedVersionUpgradesANode(t *testing.T) {
	for name, options := range map[string]lab.Options{
		"Kafka 3.3 and Kubernetes 1.29": {KafkaVersion: "3.3", KubernetesVersion: "1.29", Colocate: true},
		"Kafka 3.3 on ZooKeeper":        {KafkaVersion: "3.3", KubernetesVersion: "1.34", ZooKeeper: true},
		"Kafka 3.9":                     {KafkaVersion: "3.9", KubernetesVersion: "1.34", Colocate: true},
		"Kafka 4.1":                     {KafkaVersion: "4.1", KubernetesVersion: "1.34"},
		"Kafka 4.4":                     {KafkaVersion: "4.4", KubernetesVersion: "1.34", Colocate: true},
	} {
		t.Run(name, func(t *testing.T) {
			options.SpareNodes, options.MoveTime = 1, fastMove
			k := newKafkaRunner(t, options)
			brokerLog, err := os.ReadFile(filepath.Join(k.LogDir(), "broker-0.log"))
			require.NoError(t, err)
			require.Contains(t, string(brokerLog), "Kafka version: "+options.KafkaVersion+".")
			server, err := k.Client.Discovery().ServerVersion()
			require.NoError(t, err)
			assert.Contains(t, server.GitVersion, "v"+options.KubernetesVersion+".")

			// Without an admission policy that limits Decant to dry runs, the chart does not let it create pods at all.
			lacksPolicies := options.KubernetesVersion == "1.29"
			k.denials.expected.Store(lacksPolicies)
			assert.Equal(t, lacksPolicies, strings.Contains(fmt.Sprint(k.plan(0, "--nodes", "old-0").Notes), "lacks permission to create pods in streaming"))

			placement, throttles, disk := k.placement(), k.throttles(), k.diskUID("broker-0")
			k.startWorker()
			k.start("--nodes", "old-0", "--provider", "lab", "--throttle", "50MiB")
			k.awaitCleanEnd(upgrade.PhaseSucceeded)
			assert.NotEqual(t, disk, k.diskUID("broker-0"))
			k.requirePlacement(placement)
			assert.Equal(t, throttles, k.throttles())
			assert.Equal(t, []int32{0, 1, 2}, k.registeredBrokers())
		})
	}
}

// The cluster's own throttle stalls the move while the topic is created.
func TestACordonKeepsANewTopicOffTheLeavingBroker(t *testing.T) {
	for name, c := range map[string]struct {
		options  lab.Options
		cordoned bool
	}{
		"Kafka 4.3":                   {lab.Options{KafkaVersion: "4.3"}, true},
		"Kafka 4.4":                   {lab.Options{KafkaVersion: "4.4"}, true},
		"Kafka 4.4 with metadata 4.2": {lab.Options{KafkaVersion: "4.4", MetadataVersion: "4.2"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			c.options.SpareNodes = 1
			k := newKafkaRunner(t, c.options)
			placement := k.placement()
			k.setLeaderRate(1, 0, 1, 2)
			k.startWorker()
			k.start("--nodes", "old-0", "--provider", "lab")
			k.awaitMove()
			if c.cordoned {
				k.awaitUncordonedBrokers(3)
			}
			assert.Equal(t, c.cordoned, k.cordonOf(0) != "")

			// The topic has enough partitions to reach every broker that accepts new ones.
			_, err := k.admin.CreateTopic(t.Context(), 8, 3, nil, "late")
			require.NoError(t, err)
			if c.cordoned {
				var during map[string][]int32
				k.eventually("the topic", func(context.Context) bool { during = k.placement(); return during["late/7"] != nil })
				for index := range 8 {
					assert.ElementsMatch(t, []int32{1, 2, 3}, during[fmt.Sprint("late/", index)])
				}
			}

			k.setLeaderRate(1<<30, 0, 1, 2)
			k.awaitCleanEnd(upgrade.PhaseSucceeded)
			for name, replicas := range k.placement() {
				if strings.HasPrefix(name, "late/") {
					assert.ElementsMatch(t, []int32{0, 1, 2}, replicas)
				} else {
					assert.Equal(t, placement[name], replicas)
				}
			}
			// Only a broker with the surge broker's id can show that its cordon has gone too.
			k.shell("kubectl -n streaming scale statefulset broker --replicas 4")
			k.awaitUncordonedBrokers(4)
			for id := range int32(4) {
				assert.Empty(t, k.cordonOf(id))
			}
		})
	}
}

// cordonOf returns a broker's cordoned log directories. It waits for the broker, which may only just have joined.
func (k kafkaRunner) cordonOf(broker int32) string {
	var described kadm.ResourceConfigs
	k.eventually(fmt.Sprint("broker ", broker, " to answer"), func(ctx context.Context) bool {
		var err error
		described, err = k.admin.DescribeBrokerConfigs(ctx, broker)
		return err == nil && described[0].Err == nil
	})
	at := slices.IndexFunc(described[0].Configs, func(config kadm.Config) bool { return config.Key == cordonedDirs })
	return described[0].Configs[at].MaybeValue()
}

// awaitUncordonedBrokers waits until the controller would place a partition on exactly count brokers.
func (k kafkaRunner) awaitUncordonedBrokers(count int16) {
	k.eventually(fmt.Sprint(count, " uncordoned brokers"), func(ctx context.Context) bool {
		fits := func(factor int16) bool {
			answers, err := k.admin.ValidateCreateTopics(ctx, 1, factor, nil, "probe")
			return err == nil && answers.Error() == nil
		}
		return fits(count) && !fits(count+1)
	})
}
