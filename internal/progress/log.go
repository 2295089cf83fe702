package progress

import (
	"maps"
	"slices"
	"time"

	"github.com/decant/decant/upgrade"
)

// Log is what an upgrade has done so far. Its zero value is an upgrade that has not begun.
type Log struct {
	// nodes are the nodes that are no longer pending, in the order in which they began. indexes maps their names to
	// their positions.
	nodes   []*loggedNode
	indexes map[string]int
	// Clusters are the tasks of the clusters, as in the status.
	Clusters []upgrade.Task
}

type loggedNode struct {
	upgrade.Task
	// begunAt is when the node's step began, in the first report in which the node was not pending. It is zero if that
	// report had no steps, as for a node that was skipped.
	begunAt time.Time
}

// RecordNode records the latest state of a node.
func (l *Log) RecordNode(task upgrade.Task) {
	if l.indexes == nil {
		l.indexes = map[string]int{}
	}
	i, hasBegun := l.indexes[task.Name]
	switch isPending := task.State == upgrade.TaskPending; {
	case hasBegun && isPending:
		l.nodes = slices.Delete(l.nodes, i, i+1)
		delete(l.indexes, task.Name)
		for ; i < len(l.nodes); i++ {
			l.indexes[l.nodes[i].Name] = i
		}
	case hasBegun:
		l.nodes[i] = &loggedNode{task, l.nodes[i].begunAt}
	case !isPending:
		l.indexes[task.Name], l.nodes = len(l.nodes), append(l.nodes, &loggedNode{task, lastStep(task).StartedAt})
	}
}

// WithLive returns a copy of the log that has the given tasks, which a reader of the status has brought up to date with
// the activities' heartbeats. It ignores a task that has gone on to a later step since the reader saw it.
func (l Log) WithLive(tasks []upgrade.Task) Log {
	l.nodes, l.indexes, l.Clusters = slices.Clone(l.nodes), maps.Clone(l.indexes), slices.Clone(l.Clusters)
	for _, live := range tasks {
		supersedes := func(known upgrade.Task) bool {
			return known.State == upgrade.TaskRunning && !lastStep(live).StartedAt.Before(lastStep(known).StartedAt)
		}
		node, hasBegun := l.indexes[live.Name]
		// The task that returns a broker to its rack is named after a node, which may be upgraded afterwards.
		isItsCluster := func(t upgrade.Task) bool { return t.Name == live.Name && (t.State == upgrade.TaskRunning || !hasBegun) }
		if i := slices.IndexFunc(l.Clusters, isItsCluster); i >= 0 {
			if supersedes(l.Clusters[i]) {
				l.Clusters[i] = live
			}
		} else if !hasBegun || supersedes(l.nodes[node].Task) {
			l.RecordNode(live)
		}
	}
	return l
}

func lastStep(task upgrade.Task) upgrade.StepRecord {
	if len(task.Steps) == 0 {
		return upgrade.StepRecord{}
	}
	return task.Steps[len(task.Steps)-1]
}
