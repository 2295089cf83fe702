package timeline

import (
	"math/rand/v2"
	"time"
)

// Dice are the source of chance. A throw depends only on the seed, on what it is for, and on
// how many there have been for that, so a change in one place does not reshuffle all the others.
type Dice struct {
	seed   uint64
	throws map[uint64]uint64
}

// NewDice returns the dice of a seed.
func NewDice(seed uint64) *Dice { return &Dice{seed: seed, throws: map[uint64]uint64{}} }

// Throw is the numbers for one decision.
type Throw struct{ *rand.Rand }

// For makes the next throw for a purpose.
func (d *Dice) For(purpose string) Throw {
	const offset, prime, golden = 14695981039346656037, 1099511628211, 0x9e3779b97f4a7c15
	hash := uint64(offset) // FNV-1a
	for i := range len(purpose) {
		hash = (hash ^ uint64(purpose[i])) * prime
	}
	d.throws[hash]++
	return Throw{rand.New(rand.NewPCG(hash+d.seed*golden, d.throws[hash]*golden))}
}

// Chance is true with the given probability.
func (t Throw) Chance(probability float64) bool { return t.Float64() < probability }

// Between is a duration from least to most.
func (t Throw) Between(least, most time.Duration) time.Duration {
	return least + time.Duration(t.Int64N(int64(most-least)+1))
}

// Pick is one of the choices.
func Pick[T any](t Throw, choices ...T) T { return choices[t.IntN(len(choices))] }
