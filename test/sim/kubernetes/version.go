package kubernetes

import (
	"context"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
)

// Discovery serves only the API server's version.
func (c client) Discovery() discovery.DiscoveryInterfaces { return versions{} }

type versions struct{ discovery.DiscoveryInterfaces }

func (versions) ServerVersionWithContext(context.Context) (*version.Info, error) {
	return &version.Info{GitVersion: "v1.35.0"}, nil
}
