package timeline

import (
	"math/rand/v2"
	"time"
)

// Random is a seeded source of random streams. Each stream has a purpose, which is a label that says what is being
// decided. A stream depends only on the seed, on its purpose, and on the number of earlier streams with that purpose. A
// change in one part of a run therefore does not change the random numbers of the other parts.
type Random struct {
	seed uint64
	uses map[uint64]uint64
}

// NewRandom returns the source for a seed.
func NewRandom(seed uint64) *Random { return &Random{seed: seed, uses: map[uint64]uint64{}} }

// Stream supplies the random numbers for one decision.
type Stream struct{ *rand.Rand }

// For returns the next stream for a purpose.
func (r *Random) For(purpose string) Stream {
	const offset, prime, golden = 14695981039346656037, 1099511628211, 0x9e3779b97f4a7c15
	hash := uint64(offset) // FNV-1a
	for i := range len(purpose) {
		hash = (hash ^ uint64(purpose[i])) * prime
	}
	r.uses[hash]++
	return Stream{rand.New(rand.NewPCG(hash+r.seed*golden, r.uses[hash]*golden))}
}

// Chance returns true with the given probability.
func (s Stream) Chance(probability float64) bool { return s.Float64() < probability }

// Between returns a random duration from shortest to longest, inclusive.
func (s Stream) Between(shortest, longest time.Duration) time.Duration {
	return shortest + time.Duration(s.Int64N(int64(longest-shortest)+1))
}

// Pick returns one of the choices at random.
func Pick[T any](s Stream, choices ...T) T { return choices[s.IntN(len(choices))] }
