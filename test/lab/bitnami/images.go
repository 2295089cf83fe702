package bitnami

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/kubelet"
)

// Images returns the fakes of the chart's images. The fake Kafka image starts a real Kafka through cluster.
func Images(cluster *kafka.Cluster) image.Fakes {
	return image.Fakes{
		"kubectl": {Files: map[string]string{image.BinDir + "/kubectl": kubectlScript}},
		"kafka": {
			Files: map[string]string{"/opt/bitnami/scripts/libkafka.sh": libKafkaScript},
			Main: func(ctx context.Context, bundle *image.Bundle) (kubelet.Container, error) {
				server, err := runEntryPoint(bundle)
				if err != nil {
					return bundle.FailedContainer(err), nil
				}
				return cluster.Launch(ctx, bundle, server)
			},
		},
	}
}

// runEntryPoint imitates the image's entry point, and returns the configuration with which to start Kafka. It covers
// only a pod that mounts its own server.properties. For such a pod, the environment variables only determine how an
// empty disk is formatted.
func runEntryPoint(bundle *image.Bundle) (server kafka.Server, err error) {
	if server.Properties, err = bundle.ReadFile(propertiesFile); err != nil {
		return server, err
	}
	// If NAME_FILE names a readable file, the file's content overrides the variable NAME.
	variable := func(name string) string {
		if content, err := bundle.ReadFile(bundle.Env[name+"_FILE"]); err == nil {
			return strings.TrimSpace(content)
		}
		return bundle.Env[name]
	}
	list := func(name string) []string {
		return strings.FieldsFunc(variable(name), func(r rune) bool { return r == ',' || r == ';' })
	}
	// If no cluster id is set, the image generates a random id, so the pod does not belong to the other pods' cluster.
	server.Format = []string{"--cluster-id=" + cmp.Or(variable("KAFKA_CLUSTER_ID"), variable("KAFKA_KRAFT_CLUSTER_ID"), newID())}

	users, passwords := list("KAFKA_CLIENT_USERS"), list("KAFKA_CLIENT_PASSWORDS")
	if len(passwords) < len(users) {
		return server, errors.New("KAFKA_CLIENT_USERS has more entries than KAFKA_CLIENT_PASSWORDS")
	}
	for mechanism := range strings.SplitSeq(kafka.ParseProperties(server.Properties)["sasl.enabled.mechanisms"], ",") {
		for i, user := range users {
			if strings.HasPrefix(mechanism, "SCRAM") && variable("KAFKA_KRAFT_BOOTSTRAP_SCRAM_USERS") == "true" {
				server.Format = append(server.Format, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, user, passwords[i]))
			}
		}
	}
	if strings.Contains(variable("KAFKA_CFG_PROCESS_ROLES"), "controller") {
		votersFlag := "--no-initial-controllers"
		if initial := variable("KAFKA_INITIAL_CONTROLLERS"); initial != "" {
			votersFlag = "--initial-controllers=" + initial
		}
		server.Format = append(server.Format, "--feature=kraft.version=1", votersFlag)
	}
	return server, nil
}
