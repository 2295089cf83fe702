package controlplane

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// revisions maps each etcd key to the revision at which it was last written.
type revisions map[string]string

// reset returns the control plane to its state before any controller ran, and starts the controllers again. It deletes
// keys directly in etcd, so that no finalizer, PodDisruptionBudget or webhook can interfere.
func (c *ControlPlane) reset(ctx context.Context) error {
	now, err := c.readRevisions(ctx)
	if err != nil {
		return err
	}
	added, err := addedKeys(c.initialRevisions, now)
	if err != nil {
		return err
	}
	for _, key := range added {
		if err := c.callEtcd(ctx, "deleterange", map[string]any{"key": []byte(key)}, &struct{}{}); err != nil {
			return err
		}
	}
	if err := c.apiServer.Await(ctx, c.checkCachesEmpty); err != nil {
		return err
	}
	if err := os.Truncate(c.RequestLog(), 0); err != nil {
		return err
	}
	return c.startControllers()
}

// addedKeys lists the keys that were added since the initial state. It fails if deleting those keys would not restore
// that state.
func addedKeys(initial, now revisions) (added []string, err error) {
	for key, revision := range initial {
		// The API server keeps renewing its own lease, so a change to that key is expected.
		if now[key] != revision && !strings.HasPrefix(key, "/registry/leases/kube-system/apiserver-") {
			return nil, fmt.Errorf("%s has changed", key)
		}
	}
	for key := range now {
		if _, known := initial[key]; known {
			continue
		}
		for _, extension := range []string{"customresourcedefinitions/", "webhookconfigurations/", "admissionpolicies/"} {
			if strings.Contains(key, extension) {
				return nil, fmt.Errorf("%s has changed how the API server behaves", key)
			}
		}
		added = append(added, key)
	}
	return added, nil
}

// checkCachesEmpty returns an error while the API server's watch caches still list objects of the previous lab. If the
// next lab started before the caches were empty, its kubelets and auditor would see those objects being deleted.
func (c *ControlPlane) checkCachesEmpty(ctx context.Context) error {
	for _, path := range []string{
		"/api/v1/nodes", "/api/v1/pods", "/api/v1/persistentvolumeclaims", "/api/v1/persistentvolumes",
		"/apis/apps/v1/statefulsets", "/apis/apps/v1/deployments", "/apis/apps/v1/replicasets", "/apis/apps/v1/daemonsets", "/apis/batch/v1/jobs",
	} {
		answer, err := c.Client.Discovery().RESTClient().Get().AbsPath(path).Param("resourceVersion", "0").DoRaw(ctx)
		if err != nil {
			return err
		}
		var list metav1.PartialObjectMetadataList
		if err := json.Unmarshal(answer, &list); err != nil {
			return err
		}
		if len(list.Items) > 0 {
			return fmt.Errorf("%s still lists %s", path, list.Items[0].Name)
		}
	}
	return nil
}

func (c *ControlPlane) readRevisions(ctx context.Context) (revisions, error) {
	var answer struct {
		Pairs []struct {
			Key      []byte `json:"key"`
			Revision string `json:"mod_revision"`
		} `json:"kvs"`
	}
	// The range covers every key under /registry/, because "0" is the character after "/".
	request := map[string]any{"key": []byte("/registry/"), "range_end": []byte("/registry0"), "keys_only": true}
	if err := c.callEtcd(ctx, "range", request, &answer); err != nil {
		return nil, err
	}
	found := revisions{}
	for _, pair := range answer.Pairs {
		found[string(pair.Key)] = pair.Revision
	}
	return found, nil
}

// callEtcd uses etcd's JSON gateway.
func (c *ControlPlane) callEtcd(ctx context.Context, method string, arguments, answer any) error {
	body, err := json.Marshal(arguments)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.address(etcdPort)+"/v3/kv/"+method, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd's %s returned %s", method, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(answer)
}
