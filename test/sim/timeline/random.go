package timeline

import (
	"math/rand/v2"
	"time"
)

// Random are the source of chance. A throw depends only on the seed, on what it is for, and on
// how many there have been for that, so a change in one place does not reshuffle all the others.
type Random struct {
	seed uint64
	uses map[uint64]uint64
}

// NewRandom returns the dice of a seed.
func NewRandom(seed uint64) *Random { return &Random{seed: seed, uses: map[uint64]uint64{}} }

// Stream is the numbers for one decision.
type Stream struct{ *rand.Rand }

// For makes the next throw for a purpose.
func (r *Random) For(purpose string) Stream {
	const offset, prime, golden = 14695981039346656037, 1099511628211, 0x9e3779b97f4a7c15
	hash := uint64(offset) // FNV-1a
	for i := range len(purpose) {
		hash = (hash ^ uint64(purpose[i])) * prime
	}
	r.uses[hash]++
	return Stream{rand.New(rand.NewPCG(hash+r.seed*golden, r.uses[hash]*golden))}
}

// Chance is true with the given probability.
func (s Stream) Chance(probability float64) bool { return s.Float64() < probability }

// Between is a duration from least to most.
func (s Stream) Between(shortest, longest time.Duration) time.Duration {
	return shortest + time.Duration(s.Int64N(int64(longest-shortest)+1))
}

// Pick is one of the choices.
func Pick[T any](s Stream, choices ...T) T { return choices[s.IntN(len(choices))] }
