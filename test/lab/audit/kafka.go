package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	requestTimeout = 3 * time.Second
	// sizeInterval is the time between reads of the partitions' sizes, which change slowly.
	sizeInterval = 2 * time.Second
)

var nodeIDLine = regexp.MustCompile(`(?m)^(?:node|broker)\.id=(\d+)$`)

// Kafka observes a Kafka cluster by asking each of its brokers.
type Kafka struct {
	options   []kgo.Opt
	addresses func() map[string]string

	clients map[string]*kgo.Client // by pod; each client has only that pod as its seed broker
	// metadataSource is the pod from whose metadata the snapshots are made. It changes only when that pod stops
	// answering. Brokers lag by different amounts, so switching between them would make the state appear to go back in
	// time.
	metadataSource string
	minInSync      map[string]int   // by topic
	sizes          map[string]int64 // by partition
	sizesReadAt    time.Time
	folders        map[int]string  // by broker id: the folder of the broker's latest disk
	emptyFolders   map[string]bool // the folders that contained no broker id when Owner last read them
	newestMetadata map[partitionID]kmsg.MetadataResponseTopicPartition
	tracker        replicaTracker
}

type partitionID struct {
	topic [16]byte
	name  string
}

// NewKafka returns an observer of the brokers that addresses lists. That function returns addresses by pod name.
func NewKafka(options []kgo.Opt, addresses func() map[string]string) *Kafka {
	return &Kafka{
		options:        slices.Concat(options, []kgo.Opt{kgo.RequestRetries(0)}),
		addresses:      addresses,
		clients:        map[string]*kgo.Client{},
		minInSync:      map[string]int{},
		sizes:          map[string]int64{},
		folders:        map[int]string{},
		emptyFolders:   map[string]bool{},
		newestMetadata: map[partitionID]kmsg.MetadataResponseTopicPartition{},
	}
}

// Close drops the connections.
func (k *Kafka) Close() {
	for _, client := range k.clients {
		client.Close()
	}
}

// Owner implements Observer. It reads the broker id that the folder was formatted with. If that broker had a different
// disk before, Owner also tells the tracker that the broker has lost its copies of all partitions.
func (k *Kafka) Owner(folder string) (int, bool) {
	match := nodeIDLine.FindSubmatch(readMetaProperties(folder))
	if match == nil {
		k.emptyFolders[folder] = true
		return 0, false
	}
	id, err := strconv.Atoi(string(match[1]))
	if err != nil {
		return 0, false
	}
	if earlier, known := k.folders[id]; known && (earlier != folder || k.emptyFolders[folder]) {
		k.tracker.dropReplicasOf(id)
	}
	k.folders[id] = folder
	delete(k.emptyFolders, folder)
	return id, true
}

// readMetaProperties returns the content of meta.properties, or nil for an empty disk. It also searches one level down,
// where most installations keep their log directory.
func readMetaProperties(folder string) []byte {
	disk := os.DirFS(folder)
	below, _ := fs.Glob(disk, "*/meta.properties") // fails only for a bad pattern
	for _, name := range append(below, "meta.properties") {
		if meta, err := fs.ReadFile(disk, name); err == nil {
			return meta
		}
	}
	return nil
}

// Observe implements Observer.
func (k *Kafka) Observe(ctx context.Context) (Snapshot, error) {
	brokers, err := k.brokersByPod()
	if err != nil {
		return Snapshot{}, err
	}
	answers := requestAll[*kmsg.MetadataResponse](ctx, brokers, func() kmsg.Request { return kmsg.NewPtrMetadataRequest() })
	// In ZooKeeper mode, a broker that has not heard from the controller yet answers with empty metadata.
	maps.DeleteFunc(answers, func(_ string, answer *kmsg.MetadataResponse) bool { return len(answer.Brokers) == 0 })
	if len(answers) == 0 {
		return Snapshot{}, errors.New("no broker answers")
	}
	if answers[k.metadataSource] == nil {
		k.metadataSource = slices.Min(slices.Collect(maps.Keys(answers)))
	}
	topics := answers[k.metadataSource].Topics
	if time.Since(k.sizesReadAt) > sizeInterval {
		k.readSizes(ctx, brokers)
		k.sizesReadAt = time.Now()
	}
	k.readMinInSync(ctx, brokers[k.metadataSource], topics)

	snapshot := k.tracker.update(k.partitions(topics))
	for _, broker := range answers[k.metadataSource].Brokers {
		snapshot.Brokers = append(snapshot.Brokers, int(broker.NodeID))
	}
	for _, answer := range answers {
		if answer.ClusterID != nil {
			snapshot.ClusterIDs = append(snapshot.ClusterIDs, *answer.ClusterID)
		}
	}
	return snapshot, nil
}

func (k *Kafka) partitions(topics []kmsg.MetadataResponseTopic) (all []partition) {
	for _, topic := range topics {
		minimum, known := k.minInSync[*topic.Topic]
		if !known {
			minimum = math.MaxInt // until the real minimum is known, the tracker treats the partition as still being created
		}
		for _, reported := range topic.Partitions {
			name := partitionName(*topic.Topic, reported.Partition)
			// A new metadata source may lag behind the previous source, so keep the metadata with the highest leader
			// epoch. Otherwise a finished move could appear to be in progress again, and its bytes would be counted
			// twice.
			id := partitionID{topic.TopicID, name}
			if newest, known := k.newestMetadata[id]; known && newest.LeaderEpoch > reported.LeaderEpoch && reported.Leader >= 0 {
				reported = newest
			}
			k.newestMetadata[id] = reported
			p := partition{name: name, replicas: ints(reported.Replicas), minInSync: minimum, leader: int(reported.Leader), bytes: k.sizes[name]}
			// Kafka may go on listing the last in-sync replica after it has stopped.
			if reported.Leader >= 0 {
				p.inSync = ints(reported.ISR)
			}
			all = append(all, p)
		}
	}
	return all
}

func (k *Kafka) brokersByPod() (map[string]*kgo.Broker, error) {
	brokers := map[string]*kgo.Broker{}
	for pod, address := range k.addresses() {
		if k.clients[pod] == nil {
			client, err := kgo.NewClient(slices.Concat(k.options, []kgo.Opt{kgo.SeedBrokers(address)})...)
			if err != nil {
				return nil, err
			}
			k.clients[pod] = client
		}
		brokers[pod] = k.clients[pod].SeedBrokers()[0]
	}
	return brokers, nil
}

// readSizes takes each partition's size from its largest replica. It skips the auditor's own topics.
func (k *Kafka) readSizes(ctx context.Context, brokers map[string]*kgo.Broker) {
	sizes := map[string]int64{}
	answers := requestAll[*kmsg.DescribeLogDirsResponse](ctx, brokers, func() kmsg.Request { return kmsg.NewPtrDescribeLogDirsRequest() })
	if len(answers) < len(brokers) {
		maps.Copy(sizes, k.sizes) // keep the old sizes as a floor, because the brokers that answered may have only partial copies
	}
	for _, answer := range answers {
		for _, dir := range answer.Dirs {
			for _, topic := range dir.Topics {
				if topic.Topic == Topic || topic.Topic == OutsideTopic {
					continue
				}
				for _, partition := range topic.Partitions {
					name := partitionName(topic.Topic, partition.Partition)
					sizes[name] = max(sizes[name], partition.Size)
				}
			}
		}
	}
	maps.Copy(k.sizes, sizes)
}

// readMinInSync reads min.insync.replicas for the topics that have not been seen before.
func (k *Kafka) readMinInSync(ctx context.Context, broker *kgo.Broker, topics []kmsg.MetadataResponseTopic) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, topic := range topics {
		if _, known := k.minInSync[*topic.Topic]; !known {
			request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: *topic.Topic, ConfigNames: []string{"min.insync.replicas"},
			})
		}
	}
	if len(request.Resources) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return // the next call of Observe asks again
	}
	for _, resource := range response.Resources {
		if kerr.ErrorForCode(resource.ErrorCode) == nil && len(resource.Configs) == 1 && resource.Configs[0].Value != nil {
			k.minInSync[resource.ResourceName], _ = strconv.Atoi(*resource.Configs[0].Value)
		}
	}
}

// requestAll sends a request to every broker. It returns the responses that arrive in time, by pod name.
func requestAll[Response kmsg.Response](ctx context.Context, brokers map[string]*kgo.Broker, request func() kmsg.Request) map[string]Response {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var (
		asking  sync.WaitGroup
		mu      sync.Mutex
		answers = map[string]Response{}
	)
	for pod, broker := range brokers {
		asking.Go(func() {
			if response, err := broker.Request(ctx, request()); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers[pod] = response.(Response)
			}
		})
	}
	asking.Wait()
	return answers
}

func partitionName(topic string, index int32) string { return fmt.Sprintf("%s/%d", topic, index) }

func ints(ids []int32) []int {
	converted := make([]int, len(ids))
	for i, id := range ids {
		converted[i] = int(id)
	}
	return converted
}
