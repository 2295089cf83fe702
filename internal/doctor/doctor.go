// Package doctor implements `decant doctor`. It checks everything that an upgrade depends on, and says how to fix what
// fails. Its checks only read. See docs/reference/doctor-and-report.md.
package doctor

import (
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

// checkTimeout is longer than the timeouts of the clients for brokers and gates. Those clients therefore time out
// first, and a check can report their more specific errors.
const checkTimeout = 40 * time.Second

// The messages of a check that was skipped because an earlier check failed.
const (
	skippedForConfiguration = "skipped, because the configuration is invalid"
	skippedForKubernetes    = "skipped, because the Kubernetes check failed"
	skippedForTemporal      = "skipped, because an earlier Temporal check failed"
)

// Setup has the clients and settings that a worker would use. If one of them could not be set up, Setup has the error
// instead.
type Setup struct {
	// ConfigPath is empty if there is no configuration file. If ConfigErr is set, the fields that come from the file
	// are not set.
	ConfigPath string
	ConfigErr  error
	// Kube is nil if KubeErr is set.
	Kube    *kube.Client
	KubeErr error
	// Local is the client of the Temporal server that the flag --local starts. LocalErr is set instead if that server
	// did not start. If either field is set, the TEMPORAL_* variables are not used.
	Local    client.Client
	LocalErr error

	Catalog   *system.Catalog
	Clusters  []system.Settings
	Providers map[string]provider.Provider
	// ProviderNeeds has the Kubernetes permissions that each provider needs, by the provider's name.
	ProviderNeeds map[string][]kube.Permission
	Gates         map[string]gate.Gate
	Receivers     []string
	// HasAPI and HasGuard are true if the configuration sets up the HTTP API and the guard.
	HasAPI, HasGuard bool
	GuardNamespaces  []string
}

// Run makes every check that it can. Checks that do not depend on each other run concurrently.
func Run(ctx context.Context, setup Setup) Report {
	var (
		temporal                                           temporalFindings
		kubernetes                                         Check
		user                                               string
		clusters, permissions, providers, gates, leftovers []Check
		running                                            sync.WaitGroup
	)
	running.Go(func() { temporal = setup.checkTemporal(ctx) })
	running.Go(func() { kubernetes, user = setup.checkKubernetes(ctx) })
	running.Go(func() { gates = setup.checkGates(ctx) })
	running.Wait()
	defer temporal.close()
	if kubernetes.Status == Failed {
		setup.Kube = nil
	}

	running.Go(func() {
		var needs kube.Needs
		clusters, needs = setup.checkClusters(ctx)
		permissions = setup.checkPermissions(ctx, needs)
	})
	running.Go(func() { providers = setup.checkProviders(ctx) })
	running.Go(func() { leftovers = setup.checkLeftovers(ctx, temporal.upgradeClient) })
	running.Wait()

	return Report{
		User: user, BadInput: setup.ConfigErr != nil || temporal.badInput,
		Checks: slices.Concat([]Check{setup.checkConfiguration()}, temporal.checks, []Check{kubernetes},
			permissions, clusters, providers, gates, setup.checkReceivers(), leftovers),
	}
}

// withTimeout calls read, and returns an error if read takes longer than checkTimeout. It returns on time even if read
// ignores its context, as a cloud SDK may do while it searches for credentials.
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

// inParallel checks the subjects concurrently, so that a check that hangs delays no other check. The results are in the
// subjects' order.
func inParallel[T, R any](subjects []T, check func(T) R) []R {
	checks := make([]R, len(subjects))
	var all sync.WaitGroup
	for i, subject := range subjects {
		all.Go(func() { checks[i] = check(subject) })
	}
	all.Wait()
	return checks
}

// Status is the result of a check.
type Status string

// The statuses. Only Failed makes the whole report fail.
const (
	OK         Status = "ok"
	Warning    Status = "warning"
	Failed     Status = "failed"
	NotChecked Status = "not-checked"
)

// Check is the finding of one check.
type Check struct {
	Name string `json:"name"`
	// Subject names what was checked, such as a cluster or a provider. It distinguishes checks that have the same Name.
	Subject string `json:"subject,omitempty"`
	Status  Status `json:"status"`
	// Message says what the check found, or why it could not be made.
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

func (c Check) ok(message string) Check        { return c.with(OK, message, "") }
func (c Check) warn(message, fix string) Check { return c.with(Warning, message, fix) }
func (c Check) fail(message, fix string) Check { return c.with(Failed, message, fix) }
func (c Check) skip(why string) Check          { return c.with(NotChecked, why, "") }

func (c Check) with(status Status, message, fix string) Check {
	c.Status, c.Message, c.Fix = status, message, fix
	return c
}

// Report lists all the checks, always in the same order.
type Report struct {
	// User is the Kubernetes user as whom the checks ran. It is empty if the API server did not report the name.
	User   string  `json:"user,omitempty"`
	Checks []Check `json:"checks"`
	// BadInput is true if the configuration or the TEMPORAL_* variables are invalid.
	BadInput bool `json:"-"`
}

// Failed reports whether any check failed.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == Failed })
}
