package lab

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestShapeRejectsConflictingOptions(t *testing.T) {
	for _, shape := range Shapes() {
		assert.NoError(t, Options{Shape: shape, Brokers: 5, SpareNodes: 2, PlainNodes: 1}.Validate())
	}
	for message, options := range map[string]Options{
		`unknown shape "bitname": choose one of bitnami,`: {Shape: "bitname"},
		"shape bitnami runs kafka, not redpanda":          {Shape: Bitnami, System: Redpanda},
		"needs at least 3 brokers":                        {Shape: RedpandaV1, Brokers: 2},
		"so it supports only one rack":                    {Shape: CPHelm, Racks: 3},
		"defines its own quorum":                          {Shape: Bitnami, Colocate: true},
		"one cluster, with one broker on each node":       {Shape: RedpandaChart, SecondCluster: true},
		"broker ids, listeners and volumes":               {Shape: ConfluentPlain, DataVolume: EmptyDir},
	} {
		assert.ErrorContains(t, options.Validate(), message)
	}
}
