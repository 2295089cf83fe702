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
		// A review and a dry run are questions, although they are posted.
		described.Writes = described.Writes && !strings.HasSuffix(described.Operation, "reviews") && !request.URL.Query().Has("dryRun")
		return described
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &telemetry.Transport{Next: next, Describe: describe, Propagate: true}
	})
}
