package plan

import (
	"fmt"
	"strings"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// MaxUnavailableOf reads a valid maxUnavailable. A percentage rounds down, but never to nothing.
func MaxUnavailableOf(maxUnavailable upgrade.Choice, poolSize int) model.MaxUnavailable {
	number, isPercentage := strings.CutSuffix(string(maxUnavailable), "%")
	count, _ := upgrade.Choice(number).Count()
	switch {
	case maxUnavailable == upgrade.Rack:
		return model.MaxUnavailable{Nodes: poolSize, OneRack: true}
	case isPercentage:
		return model.MaxUnavailable{Nodes: max(1, poolSize*count/100)}
	}
	return model.MaxUnavailable{Nodes: count}
}

// MaxUnavailableBlocker words the wait for nodes that are down.
func MaxUnavailableBlocker(b model.MaxUnavailable, down []model.PoolNode) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonBudget, Subject: wording.Enumerate(model.NamesOf(down)),
		Message: fmt.Sprintf("%d node(s) of the pool are down, which leaves maxUnavailable no room for another", len(down)),
		Fix:     "Repair them. If one is gone for good and has no broker or voter, delete the node. If it has one, run `decant rebuild " + wording.ThisUpgrade + " " + down[0].Name + "`.",
	}
}
