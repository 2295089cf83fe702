//go:build soak

package sim

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/temporal"
	"github.com/decant/decant/upgrade"
)

// The simulation counts one workflow task for each result or signal, which is the most that a real server would record.
func TestEveryHistoryOf250BrokerNodesStaysShort(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Brokers, scenario.TimeScale, scenario.PollInterval = *brokerNodes, 20, time.Minute
	scenario.Topics = []brokers.Topic{{Name: "orders", Partitions: 12, Replicas: 3, Bytes: 1 << 20}}
	scenario.Request = upgrade.Request{Selector: "pool=old", Provider: ProviderReplace}
	longest := temporal.History{}
	for _, history := range runToSuccess(t, scenario).Histories {
		assert.Less(t, history.Events, 10_000, history.Workflow)
		if history.Events > longest.Events {
			longest = history
		}
		if history.Events > 500 {
			t.Logf("%+v", history)
		}
	}
	t.Logf("the longest is %+v", longest)
}

var brokerNodes = flag.Int("broker-nodes", 250, "the size of the large pool")
