// Package mangle corrupts valid inputs to produce the seed corpus of the fuzz tests. Its random numbers are the same in
// every run, so a plain `go test` always tries the same inputs. With -fuzz, the fuzzer starts from those inputs.
package mangle

import (
	"iter"
	"math/rand/v2"
	"slices"
)

func newSeededRand() *rand.Rand { return rand.New(rand.NewPCG(1, 1)) }

// Mutants first yields each sample unchanged. It then yields count more inputs, each of which is a sample with one to
// three random mutations. A mutation may insert one of the words.
func Mutants(count int, samples [][]byte, words ...string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		random := newSeededRand()
		for i := range len(samples) + count {
			mutant := slices.Clone(samples[i%len(samples)])
			if i >= len(samples) {
				for range 1 + random.IntN(3) {
					mutant = mutate(random, mutant, words)
				}
			}
			if !yield(mutant) {
				return
			}
		}
	}
}

func mutate(random *rand.Rand, data []byte, words []string) []byte {
	const maxMutatedBytes = 12
	if len(data) == 0 {
		return data
	}
	from := random.IntN(len(data))
	to := min(len(data), from+1+random.IntN(maxMutatedBytes))
	switch mutation := random.IntN(8); {
	case mutation == 0:
		return data[:from]
	case mutation == 1:
		return slices.Delete(data, from, to)
	case mutation == 2:
		return slices.Insert(data, to, slices.Clone(data[from:to])...)
	case mutation == 3 && len(words) > 0:
		return slices.Insert(data, from, []byte(words[random.IntN(len(words))])...)
	case mutation == 4 && len(words) > 0:
		return slices.Replace(data, from, to, []byte(words[random.IntN(len(words))])...)
	case mutation == 5:
		data[from] = []byte{0, 1, 2, 0xff}[random.IntN(4)]
	default:
		data[from] ^= 1 << random.IntN(8)
	}
	return data
}
