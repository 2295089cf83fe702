package brokers

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/decant/decant/test/lab/redpanda/model"
	"github.com/decant/decant/test/sim/wire"
)

// RedpandaCluster runs the lab's model of Redpanda on the simulation's disks and clock, and records who made each
// change.
type RedpandaCluster struct {
	model          *model.Model
	steppedAt      time.Time
	disks          []*model.Disk
	everLaggedPods []string

	// actor is who the model's current commands are attributed to. It is ChartHook between requests, because only the
	// pod hooks of Redpanda's chart give commands then.
	actor Actor
	// actorOf records who last gave each command, such as the decommission of a broker.
	actorOf map[model.Command]Actor
	// personRate is the throttle that a person last set, or nil.
	personRate any
	// personMode is the balancer's mode that a person last set, or nil.
	personMode any
}

var redpandaVerbs = map[model.Verb]Verb{
	model.Decommission: Decommission, model.Recommission: Recommission,
	model.EnterMaintenance: EnterMaintenance, model.LeaveMaintenance: LeaveMaintenance, model.Configure: Throttle,
}

func newRedpanda(options *Options, announce func(Actor, Write)) *RedpandaCluster {
	uuids := 0
	modelOptions := model.Options{
		Host: func(pod string) string { return options.host(pod) + "." },
		NewUUID: func() string {
			uuids++
			return fmt.Sprint("redpanda-", uuids)
		},
		Version: model.Version26_2, DataPath: DataDir, ReceiveRate: options.CopyRate, OldHooks: options.OldChart, SlowHealthRefresh: !options.FrozenClock,
	}
	if options.OldRedpanda {
		modelOptions.Version = model.Version24_3
	}
	for ordinal := range options.Brokers {
		modelOptions.Pods = append(modelOptions.Pods, fmt.Sprint(options.Name, "-", ordinal))
	}
	c := &RedpandaCluster{model: model.New(modelOptions), steppedAt: time.Now(), actor: ChartHook, actorOf: map[model.Command]Actor{}}
	c.model.BeforeCommand = func(command model.Command) {
		announce(c.actor, Write{Verb: redpandaVerbs[command.Verb], Broker: int32(command.Broker)})
		c.actorOf[command] = c.actor
	}
	return c
}

// volume adapts a wire.Disk to the model's Volume interface.
type volume struct {
	wire *wire.Disk
	disk *model.Disk
}

func (v *volume) Bytes() int64                       { return v.wire.Bytes }
func (v *volume) Intact() bool                       { return v.wire.Data == any(v) }
func (v *volume) WriteIdentity(model.Identity) error { return nil }

func (c *RedpandaCluster) start(pod, rack string, _ bool, disk *wire.Disk) wire.Process {
	v, _ := disk.Data.(*volume)
	if v == nil {
		v = &volume{wire: disk}
		v.disk, disk.Data = &model.Disk{Volume: v}, v
		c.disks = append(c.disks, v.disk)
	}
	broker, err := c.model.Start(pod, rack, v.disk)
	must(err)
	return broker
}

// Step implements System.
func (c *RedpandaCluster) Step() {
	elapsed := time.Since(c.steppedAt)
	c.steppedAt = time.Now()
	c.model.Step(elapsed, elapsed)
}

// Answer has the broker in a pod serve one of Decant's requests, from a copy of the metadata whose age is at least lag.
func (c *RedpandaCluster) Answer(pod string, request *http.Request, body []byte, lag time.Duration) (reply model.Reply, err error) {
	broker := c.model.Broker(pod)
	if !broker.Reachable() {
		return reply, fmt.Errorf("no broker answers in pod %s", pod)
	}
	defer c.actAs(Decant)()
	return broker.ServeAPI(request, body, lag), nil
}

func (c *RedpandaCluster) actAs(actor Actor) (done func()) {
	c.actor = actor
	return func() { c.actor = ChartHook }
}

// Execute decommissions or recommissions a broker, or changes its maintenance mode.
func (c *RedpandaCluster) Execute(by Actor, verb Verb, id int32) error {
	defer c.actAs(by)()
	return c.model.Execute(model.Verb(verb), int(id))
}

// Throttle implements System.
func (c *RedpandaCluster) Throttle(by Actor, _ int32, rate int64) error {
	defer c.actAs(by)()
	err := c.model.SetProperty(model.RecoveryRate, fmt.Sprint(rate))
	if err == nil && by == Person {
		c.personRate = rate
	}
	return err
}

// SetProperty changes a cluster property, as a person would. The value has the same format as in the Admin API.
func (c *RedpandaCluster) SetProperty(property, value string) error {
	defer c.actAs(Person)()
	err := c.model.SetProperty(property, value)
	if err == nil && property == model.BalancingMode {
		c.personMode = value
	}
	return err
}

// SetLicense replaces the cluster's enterprise licence.
func (c *RedpandaCluster) SetLicense(license model.License) { c.model.SetLicense(license) }

// SetPartitionDisabled disables a partition on every broker, or enables it again.
func (c *RedpandaCluster) SetPartitionDisabled(id PartitionID, disabled bool) error {
	return c.model.SetPartitionDisabled("kafka/"+id.String(), disabled)
}

// CreateTopic implements System.
func (c *RedpandaCluster) CreateTopic(topic Topic) error {
	return c.model.CreateTopic(model.Topic{
		Name: topic.Name, Namespace: "kafka", Partitions: topic.Partitions, ReplicationFactor: topic.Replicas,
		PartitionBytes: cmp.Or(topic.Bytes, 1<<20), UploadedBytes: topic.UploadedBytes,
	})
}

// Reassign implements System. It refuses unless the partition is not moving, and the target replaces exactly one
// replica.
func (c *RedpandaCluster) Reassign(_ Actor, id PartitionID, target []int32) error {
	for _, p := range c.Metadata().Partitions {
		if from, to := without(p.Replicas, target...), without(target, p.Replicas...); p.PartitionID == id && len(from) == 1 && len(to) == 1 {
			return c.model.MoveReplica("kafka/"+id.String(), int(from[0]), int(to[0]))
		}
	}
	return ErrRefused
}

// SetLagging implements System.
func (c *RedpandaCluster) SetLagging(pod string, lagging bool) {
	c.model.SetLagging(pod, lagging)
	if !slices.Contains(c.everLaggedPods, pod) {
		c.everLaggedPods = append(c.everLaggedPods, pod)
	}
}

// FillDisk implements System.
func (c *RedpandaCluster) FillDisk(pod string, percent int) {
	if broker := c.model.Broker(pod); broker != nil {
		disk := broker.Disk()
		disk.OtherBytes = 0
		disk.OtherBytes = max(0, disk.FreeBytes()-disk.Bytes()*int64(100-percent)/100)
	}
}

// ClearFaults implements System.
func (c *RedpandaCluster) ClearFaults() {
	for _, pod := range c.everLaggedPods {
		c.model.SetLagging(pod, false)
	}
	for _, disk := range c.disks {
		disk.OtherBytes = 0
	}
}
