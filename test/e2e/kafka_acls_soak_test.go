//go:build soak

package e2e

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/upgrade"
)

// documentedACLs reads the table of Kafka ACLs from the manual.
func documentedACLs(t *testing.T) (acls []kmsg.CreateACLsRequestCreation) {
	page, err := os.ReadFile("../../docs/tasks/connect-to-brokers.md")
	require.NoError(t, err)
	_, table, _ := strings.Cut(string(page), "| Resource | Operations |\n|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	for row := range strings.Lines(table) {
		cells := strings.Split(row, "|")
		kind, name, _ := strings.Cut(strings.TrimSpace(cells[1]), " ")
		for _, operation := range regexp.MustCompile(`\w+`).FindAllString(cells[2], -1) {
			acl := kmsg.CreateACLsRequestCreation{
				ResourceName: strings.Trim(name, "`"), ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
				Principal: "User:" + kafka.LimitedUser, Host: "*", PermissionType: kmsg.ACLPermissionTypeAllow,
			}
			require.NoError(t, acl.ResourceType.UnmarshalText([]byte(kind)))
			require.NoError(t, acl.Operation.UnmarshalText([]byte(operation)))
			if acl.ResourceType == kmsg.ACLResourceTypeCluster {
				acl.ResourceName = "kafka-cluster"
			}
			acls = append(acls, acl)
		}
	}
	require.NotEmpty(t, acls)
	return acls
}

// setACLs replaces all ACLs, and waits until every broker has exactly these.
func (k kafkaRunner) setACLs(acls ...kmsg.CreateACLsRequestCreation) {
	await := func(count int) {
		k.eventually("the ACLs to reach every broker", func(ctx context.Context) bool {
			return !slices.ContainsFunc([]int{0, 1, 2}, func(broker int) bool {
				answer, err := (&kmsg.DescribeACLsRequest{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}).RequestWith(ctx, k.client.Broker(broker))
				if err != nil {
					return true
				}
				found := 0
				for _, resource := range answer.Resources {
					found += len(resource.ACLs)
				}
				return found != count
			})
		})
	}
	anyACL := kmsg.DeleteACLsRequestFilter{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1} // 1 is ANY
	_, err := (&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{anyACL}}).RequestWith(k.t.Context(), k.client)
	require.NoError(k.t, err)
	await(0)
	created, err := (&kmsg.CreateACLsRequest{Creations: acls}).RequestWith(k.t.Context(), k.client)
	require.NoError(k.t, err)
	for _, result := range created.Results {
		require.NoError(k.t, kerr.ErrorForCode(result.ErrorCode))
	}
	await(len(acls))
}

func TestAnUpgradeWithExactlyTheDocumentedACLs(t *testing.T) {
	k := newKafkaRunnerWithACLs(t)
	limited := k.withListener(kafka.PlainPort, "auth: {secret: broker-admin, mechanism: PLAIN, username: "+kafka.LimitedUser+"}")
	acls := documentedACLs(t)
	denying := func(acl kmsg.CreateACLsRequestCreation) string {
		acl.PermissionType = kmsg.ACLPermissionTypeDeny
		k.setACLs(append(slices.Clone(acls), acl)...)
		return fmt.Sprint(limited.plan(3, "--nodes", "old-0").Blockers)
	}
	for _, acl := range acls {
		operation := strings.ReplaceAll(acl.Operation.String(), "_", "")
		assert.Regexp(t, fmt.Sprintf(`(?i)\b%s on (the|every) %s`, operation, acl.ResourceType), denying(acl))
		if acl.ResourceType == kmsg.ACLResourceTypeTopic {
			acl.ResourceName = "payments"
			assert.Regexp(t, fmt.Sprintf(`(?i)payments.* %[1]s on every topic|%[1]s on the topics payments`, operation), denying(acl))
		}
	}

	k.setACLs(acls...)
	placement, throttles, disk := k.placement(), k.throttles(), k.diskUID("broker-0")
	limited.startWorker()
	k.start("--nodes", "old-0", "--provider", "lab", "--throttle", "50MiB")
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.NotEqual(t, disk, k.diskUID("broker-0"))
	k.requirePlacement(placement)
	assert.Equal(t, throttles, k.throttles())
	assert.Equal(t, []int32{0, 1, 2}, k.registeredBrokers(), "the surge broker is unregistered")
}
