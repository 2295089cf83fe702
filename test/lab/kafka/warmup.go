package kafka

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/decant/decant/test/lab/process"
)

// The files that warmUp creates.
const (
	// classArchive is a class data sharing archive of Kafka's classes, which saves each JVM from parsing and verifying
	// them.
	classArchive = "classes.jsa"
	// bootstrapFile contains the feature levels with which `kafka-storage format` initializes a controller.
	bootstrapFile = "bootstrap.checkpoint"
	// bootstrapSnapshot replaces bootstrapFile from Kafka 4.4 on. It exists only in a controller's first data
	// directory.
	bootstrapSnapshot = "__cluster_metadata-0/00000000000000000000-0000000000.checkpoint"
)

// warmUp returns a cached directory that contains classArchive, and either bootstrapFile or bootstrapSnapshot. The
// first lab to use a given Java and Kafka creates these files, by formatting and running a throwaway server.
func (j *jvm) warmUp(ctx context.Context) (string, error) {
	version, err := fingerprint(append([]string{j.java}, j.jars...))
	if err != nil {
		return "", err
	}
	cache := j.host.Tools.Cache()
	dir := filepath.Join(cache, "kafka-"+version+j.metadataVersion)
	if exists(dir) {
		return dir, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	tempDir, err := os.MkdirTemp(cache, "draft-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(tempDir)
	if err := j.runWarmUpServer(ctx, tempDir); err != nil {
		return "", fmt.Errorf("run Kafka for the first time: %w", err)
	}
	// If another lab has created the directory in the meantime, its files are just as good.
	if err := os.Rename(tempDir, dir); err != nil && !exists(dir) {
		return "", err
	}
	return dir, nil
}

func (j *jvm) runWarmUpServer(ctx context.Context, output string) error {
	const name = "warm-up"
	host, data, file := j.host.Network.Host(), j.path(name), j.path(name+".properties")
	settings := commonSettings(data).with(kraftSettings(0)).with(properties{
		"process.roles":            "broker,controller",
		"listeners":                listenerEntry("CLIENT", host, ClientPort) + "," + listenerEntry("CONTROLLER", host, ControllerPort),
		"controller.quorum.voters": voterEntry(0, host),

		"offsets.topic.replication.factor": 1,
	})
	if err := settings.write(file); err != nil {
		return err
	}
	if err := process.Run(ctx, j.command(name, j.formatArgs(newUUID(), file)...)); err != nil {
		return err
	}
	if err := copyBootstrap(data, output, true); err != nil {
		return err
	}
	server, err := process.Start(j.command(name, "-XX:ArchiveClassesAtExit="+filepath.Join(output, classArchive), "kafka.Kafka", file))
	if err != nil {
		return err
	}
	defer server.Kill()
	if err := server.Await(ctx, func(ctx context.Context) error { return checkPortOpen(ctx, host, ClientPort) }); err != nil {
		return err
	}
	if err := sendTypicalRequests(ctx, net.JoinHostPort(host, strconv.Itoa(ClientPort))); err != nil {
		return err
	}
	server.Stop(ctx)
	return context.Cause(ctx)
}

// sendTypicalRequests sends the warm-up server the requests that every lab makes. The server then loads the classes
// that handle those requests, and only loaded classes go into classArchive.
func sendTypicalRequests(ctx context.Context, address string) error {
	const topic = "rehearsal"
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumeTopics(topic), kgo.UnknownTopicRetries(-1), kgo.MetadataMinAge(250*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	if _, err := admin.CreateTopic(ctx, 1, 1, map[string]*string{"leader.replication.throttled.replicas": new("*")}, topic); err != nil {
		return err
	}
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr(); err != nil {
		return err
	}
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, 1, -1)
	if err := errors.Join(client.PollFetches(ctx).Err(), admin.CommitAllOffsets(ctx, topic, offsets)); err != nil {
		return err
	}
	_, alterErr := admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "leader.replication.throttled.rate", Value: new("1000000")}}, 0)
	_, describeErr := admin.DescribeTopicConfigs(ctx, topic)
	_, logDirsErr := admin.DescribeAllLogDirs(ctx, nil)
	return errors.Join(alterErr, describeErr, logDirsErr)
}

// checkPortOpen returns an error unless the port accepts connections. Kafka opens its ports at the end of startup, and
// a broker opens them only once it is unfenced.
func checkPortOpen(ctx context.Context, ip string, port int) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(ip, strconv.Itoa(port)))
	if err != nil {
		return err
	}
	return conn.Close()
}

// fingerprint hashes the files' paths, sizes and modification times, which are what the JVM checks before it uses an
// archive.
func fingerprint(files []string) (string, error) {
	hash := sha256.New()
	for _, file := range files {
		info, err := os.Stat(file)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(hash, file, info.Size(), info.ModTime().Unix())
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil)), nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// copyBootstrap copies bootstrapFile between two directories. If the source has bootstrapSnapshot instead, it copies
// that file, but only if needsSnapshot is set.
func copyBootstrap(from, to string, needsSnapshot bool) error {
	name := bootstrapFile
	if !exists(filepath.Join(from, name)) {
		if !needsSnapshot {
			return nil
		}
		name = bootstrapSnapshot
	}
	content, err := os.ReadFile(filepath.Join(from, name))
	if err == nil {
		err = os.MkdirAll(filepath.Dir(filepath.Join(to, name)), 0o700)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(to, name), content, 0o600)
}
