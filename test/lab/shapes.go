package lab

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Shape names a real installation, such as a Helm chart or an operator, whose objects the lab imitates. docs/design/lab.md
// describes each shape.
type Shape string

// The shapes.
const (
	Bitnami              Shape = "bitnami"
	BitnamiBrokers       Shape = "bitnami-brokers"
	BitnamiExternal      Shape = "bitnami-external"
	CPHelm               Shape = "cp-helm"
	ConfluentPlain       Shape = "confluent-plain"
	StrimziDualRole      Shape = "strimzi-dual-role"
	RedpandaChart        Shape = "redpanda"
	RedpandaLoadBalancer Shape = "redpanda-loadbalancer"
	RedpandaV1           Shape = "redpanda-v1"
)

type shapeInfo struct {
	system        System
	supportsRacks bool // whether the installation can set a broker's rack from its zone
	start         func(*Lab, context.Context) error
}

var shapes map[Shape]shapeInfo

// The variable shapes is set here, and not in its declaration. The start functions refer to it indirectly, so Go would
// report an initialization cycle.
func init() {
	shapes = map[Shape]shapeInfo{
		Bitnami:              {Kafka, false, (*Lab).startBitnami},
		BitnamiBrokers:       {Kafka, false, (*Lab).startBitnami},
		BitnamiExternal:      {Kafka, false, (*Lab).startBitnami},
		CPHelm:               {Kafka, false, (*Lab).startCPHelm},
		ConfluentPlain:       {Kafka, true, (*Lab).startConfluent},
		StrimziDualRole:      {Kafka, true, (*Lab).startStrimziDualRole},
		RedpandaChart:        {Redpanda, true, (*Lab).startRedpandaChart},
		RedpandaLoadBalancer: {Redpanda, true, (*Lab).startRedpandaChart},
		RedpandaV1:           {Redpanda, true, (*Lab).startRedpandaV1},
	}
}

// Shapes lists every shape.
func Shapes() []Shape { return slices.Sorted(maps.Keys(shapes)) }

// ShapeNames returns the shapes as a comma-separated list, for help texts and errors.
func ShapeNames() string {
	var names []string
	for _, name := range Shapes() {
		names = append(names, string(name))
	}
	return strings.Join(names, ", ")
}

// System returns the kind of broker that the shape runs, or "" for an unknown shape.
func (s Shape) System() System { return shapes[s].system }

func (o Options) validateShape() error {
	shape, known := shapes[o.Shape]
	switch {
	case o.Shape == "":
		return nil
	case !known:
		return fmt.Errorf("unknown shape %q: choose one of %s", o.Shape, ShapeNames())
	case o.System != shape.system:
		return fmt.Errorf("shape %s runs %s, not %s", o.Shape, shape.system, o.System)
	case o.Brokers < 3:
		return fmt.Errorf("shape %s needs at least 3 brokers", o.Shape)
	case o.Racks > 1 && !shape.supportsRacks:
		return fmt.Errorf("shape %s cannot set a broker's rack from its zone, so it supports only one rack", o.Shape)
	case o.Colocate || o.Combined || o.DynamicQuorum || o.ZooKeeper || o.Strimzi || o.SharedPDB:
		return fmt.Errorf("shape %s defines its own quorum, operator and PodDisruptionBudgets: remove the options for them", o.Shape)
	case o.SecondSet > 0 || o.SecondCluster || o.BrokersPerNode > 1:
		return fmt.Errorf("shape %s supports only one cluster, with one broker on each node", o.Shape)
	case o.FirstBrokerID != 0 || o.SecureListeners || o.OutsideServices || o.DataVolume != LocalPVC || o.CachePVC:
		return fmt.Errorf("shape %s defines its own broker ids, listeners and volumes: remove the options for them", o.Shape)
	}
	return nil
}
