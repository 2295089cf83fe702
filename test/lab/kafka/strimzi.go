package kafka

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/statefulset"
	"github.com/decant/decant/test/lab/strimzi"
)

var secretReference = regexp.MustCompile(`\$\{strimzisecrets:([^/]+)/([^:]+):([^}]+)\}`)

// StrimziExample returns what the lab's clients need in order to connect to Strimzi's example cluster. The cluster has
// the given number of Kafka nodes, each of which is both a broker and a controller.
func StrimziExample(nodes int) *Installation {
	installation := &Installation{Service: strimzi.ExampleBootstrap, Port: strimzi.ExamplePort}
	for id := range nodes {
		// The voter's Address is that of the brokers, which forward quorum requests to the controllers. The lab's
		// clients cannot use the controllers' listener, because only the operator can log in there.
		address := fmt.Sprintf("%s:%d", installation.Service, installation.Port)
		installation.Voters = append(installation.Voters, Voter{ID: id, Pod: statefulset.PodName(strimzi.ExampleSet, id), Address: address})
	}
	return installation
}

// StrimziImages returns the fakes of Strimzi's images. They format an empty disk for a static quorum.
func (c *Cluster) StrimziImages() image.Fakes {
	return image.Fakes{
		"operator": {Init: func(_ context.Context, bundle *image.Bundle) (kubelet.Container, error) {
			return kubelet.Completed, os.WriteFile(bundle.HostPath(strimzi.RackFile), []byte(bundle.Zone), 0o600)
		}},
		"kafka": {Main: func(ctx context.Context, bundle *image.Bundle) (kubelet.Container, error) {
			config, err := readStrimziConfig(ctx, bundle)
			if err != nil {
				return bundle.FailedContainer(err), nil
			}
			return c.Launch(ctx, bundle, Server{Properties: config})
		}},
	}
}

// readStrimziConfig reads the pod's configuration, and resolves its references to the rack and to Secrets as Strimzi's
// configuration providers do.
func readStrimziConfig(ctx context.Context, bundle *image.Bundle) (string, error) {
	config, err := bundle.ReadFile(strimzi.ConfigFile)
	if strings.Contains(config, strimzi.RackReference) {
		var rack string
		rack, err = bundle.ReadFile(strimzi.RackFile)
		config = strings.ReplaceAll(config, strimzi.RackReference, rack)
	}
	config = secretReference.ReplaceAllStringFunc(config, func(reference string) string {
		match := secretReference.FindStringSubmatch(reference)
		secret, getErr := bundle.Client.CoreV1().Secrets(match[1]).Get(ctx, match[2], metav1.GetOptions{})
		if err = errors.Join(err, getErr); getErr != nil {
			return ""
		}
		return escape(string(secret.Data[match[3]]))
	})
	return config, err
}
