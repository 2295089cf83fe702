package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// NodeLabels returns the labels of each node, by its name. It is for shell completion, so
// it reads only metadata, from the API server's cache, and lets no login plugin prompt.
func (c *Client) NodeLabels(ctx context.Context) (map[string]map[string]string, error) {
	config := rest.CopyConfig(c.config)
	if config.ExecProvider != nil {
		config.ExecProvider = config.ExecProvider.DeepCopy()
		config.ExecProvider.StdinUnavailable = true
	}
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	nodes, err := client.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, cached(metav1.ListOptions{}))
	if err != nil {
		return nil, err
	}
	labels := map[string]map[string]string{}
	for _, node := range nodes.Items {
		labels[node.Name] = node.Labels
	}
	return labels, nil
}
