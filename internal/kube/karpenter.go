package kube

import (
	"cmp"
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/decant/decant/internal/observed"
)

var nodeClaims = schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodeclaims"}

// Karpenter reads the terms of Karpenter's nodes. They stand in each NodeClaim, and a later change of the NodePool does not reach them.
func (c *Client) Karpenter(ctx context.Context) observed.Karpenter {
	if c.custom == nil {
		return observed.Karpenter{Err: errNoCustom}
	}
	list, err := listAll[unstructured.Unstructured](ctx, c.custom.Resource(nodeClaims).List, metav1.ListOptions{})
	if err != nil {
		return observed.Karpenter{Err: fmt.Errorf("listing nodeclaims.karpenter.sh: %w", err)}
	}
	all := map[string]observed.NodeLimits{}
	for _, claim := range list {
		life, lifeErr := durationIn(claim, "expireAfter")
		grace, graceErr := durationIn(claim, "terminationGracePeriod")
		if err := cmp.Or(lifeErr, graceErr); err != nil {
			return observed.Karpenter{Err: err}
		}
		terms := observed.NodeLimits{GracePeriod: grace}
		if life > 0 {
			terms.Expires = claim.GetCreationTimestamp().Add(life)
		}
		node, _, _ := unstructured.NestedString(claim.Object, "status", "nodeName")
		all[node] = terms
	}
	return observed.Karpenter{Limits: all}
}

func durationIn(claim unstructured.Unstructured, field string) (time.Duration, error) {
	text, _, _ := unstructured.NestedString(claim.Object, "spec", field)
	if text == "" || text == "Never" {
		return 0, nil
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%s of NodeClaim %s: %w", field, claim.GetName(), err)
	}
	return duration, nil
}
