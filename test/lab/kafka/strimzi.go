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

// StrimziExample tells the lab's clients how to connect to Strimzi's dual-role example cluster with that many nodes.
func StrimziExample(nodes int) *Installation {
	installation := &Installation{Service: strimzi.ExampleBootstrap, Port: strimzi.ExamplePort}
	for id := range nodes {
		// Only the operator can log in to the controllers' listener, so the lab's clients query the brokers, which
		// forward the request.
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
				return bundle.Fail(err), nil
			}
			return c.Launch(ctx, bundle, Server{Properties: config})
		}},
	}
}

// readStrimziConfig reads the pod's configuration, and resolves its references to the rack and to Secrets as Strimzi's
// configuration providers do.
func readStrimziConfig(ctx context.Context, bundle *image.Bundle) (string, error) {
	config, err := bundle.ReadFile(strimzi.ConfigFile)
	if strings.Contains(config, strimzi.RackValue) {
		var rack string
		rack, err = bundle.ReadFile(strimzi.RackFile)
		config = strings.ReplaceAll(config, strimzi.RackValue, rack)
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
