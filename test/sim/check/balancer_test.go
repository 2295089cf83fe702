package check

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestABalancerMustNotStayHeldOffWhileABrokerIsDown(t *testing.T) {
	down := []int32{2}
	for name, c := range map[string]struct {
		state      BalancerState
		violations int
	}{
		"held off":          {BalancerState{HeldOff: true, DownWithReplicas: down, DecantCanAct: true}, 1},
		"switched on":       {BalancerState{DownWithReplicas: down, DecantCanAct: true}, 0},
		"no broker is down": {BalancerState{HeldOff: true, DecantCanAct: true}, 0},
		"no worker runs":    {BalancerState{HeldOff: true, DownWithReplicas: down}, 0},
	} {
		checker := BalancerChecker{Checker: New(Request{}, World{}), PollInterval: 20 * time.Second}
		for minute := range int64(10) {
			checker.CheckSelfHealing(time.Unix(60*minute, 0), c.state)
		}
		assert.Len(t, checker.Violations, c.violations, name)
	}
}

func TestAHoldMustEndBalanced(t *testing.T) {
	initial := []BrokerLoad{{ID: 1, Replicas: 10, HasRoom: true}, {Replicas: 5, HasRoom: true}}
	for name, c := range map[string]struct {
		heldOff    bool
		other      BrokerLoad
		violations int
	}{
		"two replicas fewer": {true, BrokerLoad{Replicas: 8, HasRoom: true}, 1},
		"one replica fewer":  {true, BrokerLoad{Replicas: 9, HasRoom: true}, 0},
		"a full disk":        {true, BrokerLoad{}, 0},
		"another rack":       {true, BrokerLoad{Rack: "b", HasRoom: true}, 0},
		"as it was found":    {true, initial[1], 0},
		"no hold":            {false, BrokerLoad{HasRoom: true}, 0},
	} {
		checker := BalancerChecker{Checker: New(Request{}, World{})}
		checker.CheckSelfHealing(time.Now(), BalancerState{HeldOff: c.heldOff})
		checker.CheckBalanced(initial, []BrokerLoad{{ID: 1, Replicas: 10, HasRoom: true}, c.other})
		assert.Len(t, checker.Violations, c.violations, name)
	}
}
