package gke

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
)

// Settings is the provider's section of the worker's configuration.
type Settings struct {
	Project string `json:"project"`
	// Location is the cluster's region or zone.
	Location string `json:"location"`
	Cluster  string `json:"cluster"`
	// NewPool is the node pool to which machines are added.
	NewPool string `json:"newPool"`
	// The endpoints override https://compute.googleapis.com and https://container.googleapis.com.
	ComputeEndpoint   string `json:"computeEndpoint"`
	ContainerEndpoint string `json:"containerEndpoint"`
}

var (
	namePattern = regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?$`)
	// Old projects have a domain in their id.
	projectPattern = regexp.MustCompile(`^([a-z0-9][-a-z0-9.]*:)?[a-z][-a-z0-9]*$`)
)

func (s Settings) validate() error {
	if !projectPattern.MatchString(s.Project) {
		return fmt.Errorf("project must be a project's id, not its name or number; it is %q", s.Project)
	}
	return cmp.Or(
		validateName("location", s.Location), validateName("cluster", s.Cluster), validateName("newPool", s.NewPool),
		validateEndpoint("computeEndpoint", s.ComputeEndpoint), validateEndpoint("containerEndpoint", s.ContainerEndpoint),
	)
}

func validateName(field, name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%s must be a name of lowercase letters, digits and hyphens; it is %q", field, name)
	}
	return nil
}

func validateEndpoint(field, endpoint string) error {
	u, err := url.Parse(endpoint)
	if endpoint == "" || err == nil && u.Host != "" && (endpoint == "https://"+u.Host || endpoint == "http://"+u.Host) {
		return nil
	}
	return fmt.Errorf("%s must be a scheme and a host, such as https://host, with nothing after it", field)
}

func (s Settings) clusterPath() string {
	return fmt.Sprintf("projects/%s/locations/%s/clusters/%s", s.Project, s.Location, s.Cluster)
}
