package kube

import (
	"net/http"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/decant/decant/internal/telemetry"
)

// Trace has the requests of the clients that are made from the configuration traced, under the name of a system.
func Trace(config *rest.Config, system string) {
	describe := func(request *http.Request) telemetry.Request {
		prefix := len([]string{"api", "v1"})
		if strings.Contains(request.URL.Path, "/apis/") {
			prefix++
		}
		described := telemetry.DescribeREST(system, request, prefix)
		described.Writes = isWrite(request)
		return described
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &telemetry.Transport{Next: next, Describe: describe, Propagate: true}
	})
}

// isWrite reports whether a request changes an object. A review, a dry run and a port-forward are posted, and change nothing.
func isWrite(request *http.Request) bool {
	path := request.URL.Path
	isReview := strings.HasSuffix(path, "reviews") && strings.Contains(path, ".k8s.io/") && !strings.Contains(path, "/namespaces/")
	isPortForward := strings.HasSuffix(path, "/portforward") && !strings.HasSuffix(path, "/pods/portforward") && request.Method == http.MethodPost
	return request.Method != http.MethodGet && !isReview && !isPortForward && !request.URL.Query().Has("dryRun")
}
