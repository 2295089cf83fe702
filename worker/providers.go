package worker

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/aks"
	"github.com/decant/decant/internal/provider/aws"
	"github.com/decant/decant/internal/provider/clusterapi"
	"github.com/decant/decant/internal/provider/gke"
	"github.com/decant/decant/internal/provider/job"
	"github.com/decant/decant/internal/provider/karpenter"
	"github.com/decant/decant/internal/provider/webhook"
	"github.com/decant/decant/upgrade"
)

// ProviderConfig configures one named provider. Exactly one field must be set.
type ProviderConfig struct {
	Webhook    *webhook.Settings    `json:"webhook"`
	Job        *job.Settings        `json:"job"`
	AWS        *aws.Settings        `json:"aws"`
	GKE        *gke.Settings        `json:"gke"`
	AKS        *aks.Settings        `json:"aks"`
	ClusterAPI *clusterapi.Settings `json:"clusterAPI"`
	Karpenter  *karpenter.Settings  `json:"karpenter"`
}

// providerKind describes one field of a ProviderConfig.
type providerKind struct {
	name       string
	configured bool
	build      func() (provider.Provider, error)
}

func (p ProviderConfig) kinds(api *clientset.Clientset, dynamicClient dynamic.Interface) []providerKind {
	return []providerKind{
		{"webhook", p.Webhook != nil, func() (provider.Provider, error) { return webhook.New(*p.Webhook) }},
		{"job", p.Job != nil, func() (provider.Provider, error) { return job.New(*p.Job, api) }},
		{"aws", p.AWS != nil, func() (provider.Provider, error) { return aws.New(*p.AWS) }},
		{"gke", p.GKE != nil, func() (provider.Provider, error) { return gke.New(*p.GKE) }},
		{"aks", p.AKS != nil, func() (provider.Provider, error) { return aks.New(*p.AKS) }},
		{"clusterAPI", p.ClusterAPI != nil, func() (provider.Provider, error) { return clusterapi.New(*p.ClusterAPI, dynamicClient) }},
		{"karpenter", p.Karpenter != nil, func() (provider.Provider, error) { return karpenter.New(*p.Karpenter, dynamicClient) }},
	}
}

// providers builds the configured providers, by name. It makes no network call, so the clients may be nil if the caller
// only wants to validate the settings.
func (c Config) providers(api *clientset.Clientset, dynamicClient dynamic.Interface) (map[string]provider.Provider, error) {
	providers := map[string]provider.Provider{}
	for _, name := range slices.Sorted(maps.Keys(c.Providers)) {
		kinds := lists.Filter(c.Providers[name].kinds(api, dynamicClient), func(kind providerKind) bool { return kind.configured })
		switch {
		case name == upgrade.ProviderExternal:
			return nil, fmt.Errorf("providers.%s: this name is built in", name)
		case len(kinds) != 1:
			return nil, fmt.Errorf("providers.%s: exactly one of webhook, job, aws, gke, aks, clusterAPI and karpenter is required", name)
		}
		var err error
		if providers[name], err = kinds[0].build(); err != nil {
			return nil, fmt.Errorf("providers.%s.%s: %w", name, kinds[0].name, err)
		}
	}
	return providers, nil
}

// providerNeeds returns the Kubernetes permissions that each provider needs, by provider name.
func (c Config) providerNeeds() map[string][]kube.Permission {
	needs := map[string][]kube.Permission{}
	for name, settings := range c.Providers {
		switch {
		case settings.Job != nil:
			needs[name] = settings.Job.Permissions()
		case settings.ClusterAPI != nil:
			needs[name] = settings.ClusterAPI.Permissions()
		case settings.Karpenter != nil:
			needs[name] = karpenter.Permissions()
		}
	}
	return needs
}
