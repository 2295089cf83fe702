package worker

import (
	"errors"
	"maps"
	"os"
	"slices"

	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/doctor"
	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/serve"
)

// DoctorSetup builds the same components as New, for `decant doctor`. It makes no request, and records each failure
// instead of stopping at it.
func DoctorSetup() doctor.Setup {
	config, err := LoadConfig()
	setup := doctor.Setup{ConfigPath: os.Getenv(ConfigVariable), ConfigErr: err}
	setup.Kube, setup.KubeErr = LoadKubernetes(config.Reach)
	if err != nil {
		return setup
	}
	var api *clientset.Clientset
	var custom dynamic.Interface
	if setup.KubeErr == nil {
		api, custom = setup.Kube.API(), setup.Kube.Custom()
	}
	var catalogErr, providersErr, gatesErr error
	setup.Catalog, catalogErr = config.catalog(setup.Kube)
	setup.Providers, providersErr = config.providers(api, custom)
	setup.Gates, gatesErr = config.gates()
	setup.ConfigErr = errors.Join(catalogErr, providersErr, gatesErr)
	setup.Clusters, setup.ProviderNeeds, setup.Receivers = config.Clusters, config.providerNeeds(), slices.Sorted(maps.Keys(config.Notifications))
	setup.API, setup.Guard, setup.GuardNamespaces = config.API != serve.Settings{}, config.Guard.CertFile != "", config.Guard.Namespaces
	return setup
}
