package tools

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// The versions that `make tools` installs. `make soak-tools` adds others, in the folder soak.
const (
	defaultKafka      = "4.1"
	ZooKeeperKafka    = "3.9" // the last Kafka version that supports ZooKeeper
	defaultKubernetes = "1.34"
)

// KafkaJars returns the class path of a Kafka version, such as 4.1 or 4.1.2. For a version before 4.0, the class path
// includes ZooKeeper.
func (d Dir) KafkaJars(version string) ([]string, error) {
	jar, err := d.findVersion("Kafka", cmp.Or(version, defaultKafka), "kafka*", "kafka_2.13-")
	if err != nil {
		return nil, err
	}
	return filepath.Glob(filepath.Join(filepath.Dir(jar), "*.jar"))
}

// ZooKeeperJars lists the class path of ZooKeeper.
func (d Dir) ZooKeeperJars() ([]string, error) { return d.KafkaJars(ZooKeeperKafka) }

// WithKubernetes returns the tools folder that has etcd and the control plane for a Kubernetes version, such as 1.29.
// That folder is either d or a folder that `make soak-tools` has installed below d.
func (d Dir) WithKubernetes(version string) (Dir, error) {
	condaMetaFile, err := d.findVersion("Kubernetes", cmp.Or(version, defaultKubernetes), "conda/conda-meta", "kubernetes-server-")
	return Dir(filepath.Dir(filepath.Dir(filepath.Dir(condaMetaFile)))), err
}

// findVersion returns the path of a file whose name begins with the prefix and then the version. The version 4.1 also
// matches 4.1.2. The argument folders is a glob pattern for the folders to search, in d and among the tools of `make
// soak-tools`.
func (d Dir) findVersion(program, version, folders, prefix string) (string, error) {
	var installed []string
	for _, parent := range []string{"", "soak", "soak/*"} {
		files, err := filepath.Glob(filepath.Join(string(d), parent, folders, prefix+"*"))
		if err != nil {
			return "", err
		}
		for _, file := range files {
			found, _, _ := strings.Cut(strings.TrimSuffix(strings.TrimPrefix(filepath.Base(file), prefix), ".jar"), "-")
			if strings.HasPrefix(found+".", version+".") {
				return file, nil
			}
			installed = append(installed, found)
		}
	}
	slices.Sort(installed)
	return "", fmt.Errorf("%s %s is not among the versions installed in %s, %v: run `make tools` and `make soak-tools`", program, version, d, installed)
}
