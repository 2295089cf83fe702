// Package doctor implements `decant doctor`. It checks everything that an upgrade depends on, and says how to fix what
// fails. Its checks only read. See docs/reference/doctor-and-report.md.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/decant/decant/internal/gate"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
)

// checkTimeout is longer than the timeouts for brokers and gates, so that their more specific errors come first.
const checkTimeout = 40 * time.Second

// The reasons why a check could not be made.
const (
	noConfiguration = "skipped, because the configuration is invalid"
	noKubernetes    = "skipped, because the Kubernetes check failed"
	noTemporal      = "skipped, because an earlier Temporal check failed"
)

// Setup has the clients and settings that a worker would use, and the errors for any that could not be set up.
type Setup struct {
	// ConfigPath is empty if there is no configuration file. If ConfigErr is set, the fields that come from the file
	// are not set.
	ConfigPath string
	ConfigErr  error
	// Kube is nil if KubeErr is set.
	Kube    *kube.Client
	KubeErr error
	// Local is the client of the --local server, and LocalErr is why that server did not start. If either is set, the
	// TEMPORAL_* variables are not used.
	Local    client.Client
	LocalErr error

	Catalog       *system.Catalog
	Clusters      []system.Settings
	Providers     map[string]provider.Provider
	ProviderNeeds map[string][]kube.Permission
	Gates         map[string]gate.Gate
	Receivers     []string
	// API and Guard are true if the configuration sets up the HTTP API and the guard.
	API, Guard      bool
	GuardNamespaces []string
}

// Run makes every check that it can. Checks that do not depend on each other run concurrently.
func Run(ctx context.Context, setup Setup) Report {
	var (
		temporal                                           temporalFindings
		kubernetes                                         kubernetesFindings
		clusters, permissions, providers, gates, leftovers []Check
		stage                                              sync.WaitGroup
	)
	stage.Go(func() { temporal = setup.checkTemporal(ctx) })
	stage.Go(func() { kubernetes = setup.checkKubernetes(ctx) })
	stage.Go(func() { gates = setup.checkGates(ctx) })
	stage.Wait()
	defer temporal.close()
	if kubernetes.check.Status == Failed {
		setup.Kube = nil
	}

	stage.Go(func() {
		found := setup.checkClusters(ctx)
		clusters, permissions = found.checks, setup.checkPermissions(ctx, found.needs)
	})
	stage.Go(func() { providers = setup.checkProviders(ctx) })
	stage.Go(func() { leftovers = setup.checkLeftovers(ctx, temporal.upgrades) })
	stage.Wait()

	return Report{
		User: kubernetes.user, BadInput: setup.ConfigErr != nil || temporal.badInput,
		Checks: slices.Concat([]Check{setup.checkConfiguration()}, temporal.checks, []Check{kubernetes.check},
			permissions, clusters, providers, gates, setup.checkReceivers(), leftovers),
	}
}

func (s Setup) checkConfiguration() Check {
	check := Check{Name: "configuration"}
	if s.ConfigErr != nil {
		return check.fail(s.ConfigErr.Error(),
			"Correct the file that DECANT_CONFIG names, or config in the Helm chart's values. A worker does not start with an invalid configuration.")
	}
	return check.ok(cmp.Or(s.ConfigPath, "DECANT_CONFIG is not set, so the defaults apply"))
}

func (s Setup) checkReceivers() []Check {
	return checkEach(s.Receivers, func(name string) Check {
		return Check{Name: "receiver", Subject: name}.skip("testing the receiver would send a notification")
	})
}

// withTimeout calls read, and returns an error after checkTimeout. It returns even if read ignores its context, as a
// cloud SDK may while it searches for credentials.
func withTimeout[T any](ctx context.Context, read func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, checkTimeout, fmt.Errorf("no answer within %s", checkTimeout))
	defer cancel()
	type outcome struct {
		value T
		err   error
	}
	ended := make(chan outcome, 1)
	go func() {
		value, err := read(ctx)
		ended <- outcome{value, err}
	}()
	select {
	case result := <-ended:
		return result.value, result.err
	case <-ctx.Done():
		return *new(T), context.Cause(ctx)
	}
}

// checkEach checks the subjects concurrently, so that a check that hangs delays no other check.
func checkEach[T, R any](subjects []T, check func(T) R) []R {
	checks := make([]R, len(subjects))
	var all sync.WaitGroup
	for i, subject := range subjects {
		all.Go(func() { checks[i] = check(subject) })
	}
	all.Wait()
	return checks
}
