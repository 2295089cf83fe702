package confluent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/statefulset"
)

// podPropertiesFile contains the settings that differ by pod. The init container writes it.
const podPropertiesFile = workDir + "/pod.properties"

var (
	fileReference = regexp.MustCompile(`\$\{file:([^:}]+):([^}]+)\}`)
	usersOption   = regexp.MustCompile(`config_path="([^"]+)" refresh_ms="\d+"`)
)

// Images returns the fakes of the platform's images. The fake server image starts a real Apache Kafka through cluster.
func Images(cluster *kafka.Cluster) image.Fakes {
	return image.Fakes{
		"confluent-init-container": {Init: func(_ context.Context, bundle *image.Bundle) (kubelet.Container, error) {
			if err := writePodProperties(bundle); err != nil {
				return bundle.FailedContainer(err), nil
			}
			return kubelet.Completed, nil
		}},
		"cp-server": {Main: func(ctx context.Context, bundle *image.Bundle) (kubelet.Container, error) {
			properties, err := serverProperties(bundle)
			if err != nil {
				return bundle.FailedContainer(err), nil
			}
			return cluster.Launch(ctx, bundle, kafka.Server{Properties: properties})
		}},
	}
}

func writePodProperties(bundle *image.Bundle) error {
	var template propertiesTemplate
	if err := readJSON(bundle, initDir+"/template.jsonnet", &template); err != nil {
		return err
	}
	pod := bundle.Env["POD_NAME"]
	_, ordinal, ok := statefulset.ParsePodName(pod)
	if !ok {
		return fmt.Errorf("POD_NAME is %q, which has no ordinal", pod)
	}
	template.Properties["node.id"] = template.FirstID + ordinal
	if slices.Contains(template.RackLabels, corev1.LabelTopologyZone) {
		template.Properties["broker.rack"] = bundle.Zone
	}
	return os.WriteFile(bundle.HostPath(podPropertiesFile), []byte(strings.ReplaceAll(kafka.FormatProperties(template.Properties), "%(pod)s", pod)), 0o600)
}

// serverProperties returns the pod's complete configuration, with file references resolved. It replaces Confluent's
// login module with Apache Kafka's, keeping the same users.
func serverProperties(bundle *image.Bundle) (string, error) {
	shared, sharedErr := bundle.ReadFile(sharedDir + "/kafka.properties")
	perPod, perPodErr := bundle.ReadFile(podPropertiesFile)
	errs := []error{sharedErr, perPodErr}
	text := strings.ReplaceAll(shared+perPod, loginModule, "org.apache.kafka.common.security.plain.PlainLoginModule")
	text = fileReference.ReplaceAllStringFunc(text, func(reference string) string {
		match := fileReference.FindStringSubmatch(reference)
		content, err := bundle.ReadFile(match[1])
		errs = append(errs, err)
		return kafka.ParseProperties(content)[match[2]]
	})
	text = usersOption.ReplaceAllStringFunc(text, func(option string) (users string) {
		var keys apiKeys
		errs = append(errs, readJSON(bundle, usersOption.FindStringSubmatch(option)[1], &keys))
		for user, key := range keys.Keys {
			users += fmt.Sprintf(" user_%s=%q", user, key.Secret)
		}
		return users
	})
	return text, errors.Join(errs...)
}

func readJSON(bundle *image.Bundle, file string, into any) error {
	content, err := bundle.ReadFile(file)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(content), into)
}
