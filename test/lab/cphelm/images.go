package cphelm

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/zookeeper"
)

const (
	entryPoint       = "/etc/confluent/docker/run"
	zooKeeperDataDir = "/var/lib/zookeeper/data"
	zooKeeperLogDir  = "/var/lib/zookeeper/log"
)

var (
	listenerHost = regexp.MustCompile(`://[^:,]*:`)
	// nonPropertyVariables matches the variables that do not become Kafka properties. They configure the JVM, or name a
	// class that Apache Kafka lacks.
	nonPropertyVariables = regexp.MustCompile(`^KAFKA_(.*OPTS|JMX_PORT|METRIC_REPORTERS)$`)
	// zooKeeperSettings maps environment variables to ZooKeeper settings. If ZOOKEEPER_4LW_COMMANDS_WHITELIST is not
	// set, a member answers only the four-letter command srvr.
	zooKeeperSettings = map[string]string{
		"ZOOKEEPER_CLIENT_PORT": "clientPort", "ZOOKEEPER_TICK_TIME": "tickTime", "ZOOKEEPER_INIT_LIMIT": "initLimit", "ZOOKEEPER_SYNC_LIMIT": "syncLimit",
		"ZOOKEEPER_MAX_CLIENT_CNXNS": "maxClientCnxns", "ZOOKEEPER_4LW_COMMANDS_WHITELIST": "4lw.commands.whitelist",
	}
)

// fakeImage returns a fake image that runs the container's command, and captures the environment with which that
// command calls the image's entry point. The fake checks that the required variables are set, and then passes the
// environment to start.
func fakeImage(start func(context.Context, *image.Bundle, map[string]string) (kubelet.Container, error), requiredVariables ...string) image.Fake {
	return image.Fake{
		Files: map[string]string{entryPoint: image.SaveEnvScript},
		Main: func(ctx context.Context, bundle *image.Bundle) (kubelet.Container, error) {
			env, err := bundle.EntryPointEnv(ctx)
			if err != nil {
				return bundle.FailedContainer(err), nil
			}
			for _, name := range requiredVariables {
				if env[name] == "" {
					return bundle.FailedContainer(fmt.Errorf("the image needs the variable %s", name)), nil
				}
			}
			return start(ctx, bundle, env)
		},
	}
}

// KafkaImages returns the fake of the Kafka image, which turns each variable KAFKA_A_B into the property a.b.
func KafkaImages(cluster *kafka.Cluster) image.Fakes {
	return image.Fakes{"cp-enterprise-kafka": fakeImage(func(ctx context.Context, bundle *image.Bundle, env map[string]string) (kubelet.Container, error) {
		env["KAFKA_LISTENERS"] = cmp.Or(env["KAFKA_LISTENERS"], listenerHost.ReplaceAllString(env["KAFKA_ADVERTISED_LISTENERS"], "://0.0.0.0:"))
		settings := map[string]any{"log.dirs": "/var/lib/kafka/data"}
		for name, value := range env {
			if key, found := strings.CutPrefix(name, "KAFKA_"); found && !nonPropertyVariables.MatchString(name) {
				settings[strings.ToLower(strings.ReplaceAll(key, "_", "."))] = value
			}
		}
		return cluster.Launch(ctx, bundle, kafka.Server{Properties: kafka.FormatProperties(settings)})
	}, "KAFKA_ZOOKEEPER_CONNECT", "KAFKA_ADVERTISED_LISTENERS")}
}

// ZooKeeperImages returns the fake of the ZooKeeper image, which numbers the members by their order in
// ZOOKEEPER_SERVERS.
func ZooKeeperImages(ensemble *zookeeper.Ensemble) image.Fakes {
	return image.Fakes{"cp-zookeeper": fakeImage(func(_ context.Context, bundle *image.Bundle, env map[string]string) (kubelet.Container, error) {
		server := zookeeper.Server{ID: env["ZOOKEEPER_SERVER_ID"], DataDir: zooKeeperDataDir, LogDir: zooKeeperLogDir}
		for variable, key := range zooKeeperSettings {
			if value, set := env[variable]; set {
				server.Settings = append(server.Settings, key+"="+value)
			}
		}
		for i, address := range strings.Split(env["ZOOKEEPER_SERVERS"], ";") {
			server.Settings = append(server.Settings, fmt.Sprintf("server.%d=%s", i+1, address))
		}
		return ensemble.Launch(bundle, server)
	}, "ZOOKEEPER_CLIENT_PORT", "ZOOKEEPER_SERVERS", "ZOOKEEPER_SERVER_ID")}
}
