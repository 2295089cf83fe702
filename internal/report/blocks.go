package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/decant/decant/upgrade"
)

// Block is one blocker, however often it came back. It is worded as it was last.
type Block struct {
	upgrade.Blocker
	// Lasted is the time during which it held up any lane.
	Lasted   upgrade.Duration `json:"lasted"`
	Episodes []Episode        `json:"episodes"`
}

// Episode is a time during which the status showed a blocker in one lane.
type Episode struct {
	Lane string `json:"lane"`
	Span
}

// Stands reports whether the record ends without its having cleared.
func (b Block) Stands() bool {
	return slices.ContainsFunc(b.Episodes, func(e Episode) bool { return e.Open })
}

func (b Block) spans() (spans []Span) {
	for _, episode := range b.Episodes {
		spans = append(spans, episode.Span)
	}
	return spans
}

func blockedTime(blocks []Block) upgrade.Duration {
	var spans []Span
	for _, block := range blocks {
		spans = append(spans, block.spans()...)
	}
	return covered(spans)
}

// blocksOf lists the blockers, the longest first. Even in a large pool, a child reports each change of them at once.
func blocksOf(top *board, calls []*call) []Block {
	log := &blockLog{end: top.span.Until, places: map[blockKind]int{}, standing: map[string]map[blockKind]int{}, blocks: []Block{}}
	for _, e := range top.heard {
		log.observe(e.key, e.Task.Name, e.at, e.Task.Blockers)
	}
	for _, c := range calls {
		if c.isOwn() {
			if log.observe(ownLane, ownLane, c.From, c.seen.Blockers); !c.Open {
				log.observe(ownLane, ownLane, c.Until, c.news.Blockers)
			}
		}
	}
	for i := range log.blocks {
		log.blocks[i].Lasted = covered(log.blocks[i].spans())
	}
	slices.SortStableFunc(log.blocks, func(a, b Block) int { return cmp.Compare(b.Lasted, a.Lasted) })
	return log.blocks
}

// blockKind identifies a blocker regardless of its wording.
type blockKind struct {
	reason  upgrade.Reason
	subject string
}

type blockLog struct {
	blocks []Block
	places map[blockKind]int
	// standing has, for each task, the places of its open episodes.
	standing map[string]map[blockKind]int
	end      time.Time
}

// observe takes all that blocks a task from a moment on.
func (l *blockLog) observe(task, lane string, at time.Time, blockers []upgrade.Blocker) {
	before, now := l.standing[task], map[blockKind]int{}
	for _, blocker := range blockers {
		kind := blockKind{blocker.Reason, blocker.Subject}
		if _, twice := now[kind]; twice {
			continue
		}
		if _, known := l.places[kind]; !known {
			l.places[kind], l.blocks = len(l.blocks), append(l.blocks, Block{})
		}
		block := &l.blocks[l.places[kind]]
		episode, goesOn := before[kind]
		if !goesOn {
			episode, block.Episodes = len(block.Episodes), append(block.Episodes, Episode{lane, Span{From: at, Until: l.end, Open: true}})
		}
		block.Blocker, now[kind] = blocker, episode
	}
	for kind, place := range before {
		if _, goesOn := now[kind]; !goesOn {
			episode := &l.blocks[l.places[kind]].Episodes[place]
			episode.Until, episode.Open = at, false
		}
	}
	l.standing[task] = now
}
