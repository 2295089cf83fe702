// Package doctor checks what an upgrade depends on, and says how to mend what fails. It only reads. docs/doctor.md is its manual.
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

// checkTimeout outlasts a broker's and a gate's own timeouts, whose errors say more.
const checkTimeout = 40 * time.Second

// Why a check could not be made.
const (
	noConfiguration = "the configuration cannot be used"
	noKubernetes    = "Kubernetes cannot be used"
	noTemporal      = "Temporal cannot be used"
)

// Setup is what a worker would be wired to, as far as that could be done.
type Setup struct {
	// ConfigPath is empty where there is no file. With a ConfigErr, nothing that follows from the file is set.
	ConfigPath string
	ConfigErr  error
	// Kube is nil with a KubeErr.
	Kube    *kube.Client
	KubeErr error
	// Local, or else why there is none, takes the place of the Temporal of the TEMPORAL_* variables.
	Local    client.Client
	LocalErr error

	Catalog       *system.Catalog
	Clusters      []system.Settings
	Providers     map[string]provider.Provider
	ProviderNeeds map[string][]kube.Permission
	Gates         map[string]gate.Gate
	Receivers     []string
	// API and Guard are true if the configuration sets these up.
	API, Guard      bool
	GuardNamespaces []string
}

// Run makes every check that it can. Those that do not depend on each other run side by side.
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
		Checks: slices.Concat([]Check{setup.checkConfiguration()}, temporal.checks, []Check{kubernetes.check}, permissions, clusters, providers, gates, setup.checkReceivers(), leftovers),
	}
}

func (s Setup) checkConfiguration() Check {
	check := Check{Name: "configuration"}
	if s.ConfigErr != nil {
		return check.fail(s.ConfigErr.Error(), "Mend the file that DECANT_CONFIG names, or config in the chart's values. A worker does not start with it.")
	}
	return check.ok(cmp.Or(s.ConfigPath, "DECANT_CONFIG is not set, so the defaults apply"))
}

func (s Setup) checkReceivers() []Check {
	return each(s.Receivers, func(name string) Check {
		return Check{Name: "receiver", Subject: name}.skip("trying it would send a message")
	})
}

// within gives up on a look after checkTimeout, even on one that ignores its context, as a cloud SDK's search for credentials may.
func within[T any](ctx context.Context, look func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, checkTimeout, fmt.Errorf("no answer within %s", checkTimeout))
	defer cancel()
	type outcome struct {
		value T
		err   error
	}
	ended := make(chan outcome, 1)
	go func() {
		value, err := look(ctx)
		ended <- outcome{value, err}
	}()
	select {
	case result := <-ended:
		return result.value, result.err
	case <-ctx.Done():
		return *new(T), context.Cause(ctx)
	}
}

// each checks the subjects side by side, so that one which hangs holds up no other.
func each[T, R any](subjects []T, check func(T) R) []R {
	checks := make([]R, len(subjects))
	var all sync.WaitGroup
	for i, subject := range subjects {
		all.Go(func() { checks[i] = check(subject) })
	}
	all.Wait()
	return checks
}
