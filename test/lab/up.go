package lab

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/decant/decant/test/lab/controlplane"
	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/test/lab/statefulset"
	"github.com/decant/decant/test/lab/temporal"
	"github.com/decant/decant/test/lab/tools"
)

const upTimeout = 5 * time.Minute

// Up starts a lab and returns once its cluster is healthy. The lab runs until Down; ctx applies only to the start. If
// the start fails, nothing is left running.
func Up(ctx context.Context, options Options) (*Lab, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, upTimeout, fmt.Errorf("the lab did not start within %s", upTimeout))
	defer cancel()
	l := &Lab{options: options.withDefaults()}
	if err := l.up(ctx); err != nil {
		l.Down()
		return nil, err
	}
	return l, nil
}

func (l *Lab) up(ctx context.Context) (err error) {
	if l.tools, err = tools.Find(); err != nil {
		return err
	}
	if err := l.prepareDir(); err != nil {
		return err
	}
	if l.network, err = loopback.Reserve(); err != nil {
		return err
	}
	l.onDown(l.network.Release)
	l.log.Info("starting", "address", l.network.Host())

	unblockSecondSet := l.blockSecondSet()
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"start the servers", l.startServers},
		{"start the machines", l.startMachines},
		{"deploy the workloads", l.deploy},
		{"wait for the nodes", l.awaitNodes},
		{"wait for the pods", l.awaitPods},
		{"seed the brokers", l.createInitialData},
		{"start the traffic", l.startLoad},
		{"start the auditor", l.startAuditors},
		{"wait for the second set", func(ctx context.Context) error { unblockSecondSet(); return l.awaitPods(ctx) }},
		{"wait for the PodDisruptionBudgets", l.awaitPDBs},
		{"start the cloud", l.startCloud},
		{"receive traces", l.startTraces},
		{"write the chart's values", l.writeHelmValues},
		{"register the guard", l.registerGuard},
	} {
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		l.log.Info("done", "step", step.name)
	}
	return l.writeEnv()
}

// startServers starts the control plane, Temporal and the broker clusters in parallel, because none of them depends on
// another.
func (l *Lab) startServers(ctx context.Context) error {
	servers, ctx := errgroup.WithContext(ctx)
	servers.Go(func() error { return l.startControlPlane(ctx) })
	servers.Go(func() error { return l.startTemporal(ctx) })
	servers.Go(func() error { return l.startClusters(ctx) })
	return servers.Wait()
}

func (l *Lab) startControlPlane(ctx context.Context) (err error) {
	programs, err := l.tools.WithKubernetes(l.options.KubernetesVersion)
	if err != nil {
		return err
	}
	var stop func()
	if shared := l.options.Shared; shared != nil && !l.options.isLarge() && programs == l.tools {
		l.controlPlane, stop, err = shared.controlPlanes.Acquire(ctx, l.Kubeconfig)
	} else {
		l.controlPlane, err = controlplane.Start(ctx, controlplane.Config{
			Tools: programs, Host: l.network.Host(), Dir: l.statePath("kubernetes"), Logs: l.LogDir(), Kubeconfig: l.Kubeconfig,
			ManyNodes: l.options.isLarge(),
		})
		stop = l.controlPlane.Stop
	}
	if err != nil {
		return err
	}
	l.onDown(stop)
	l.Client, l.RESTConfig = l.controlPlane.Client, rest.CopyConfig(l.controlPlane.RESTConfig)
	l.Dynamic, err = dynamic.NewForConfig(l.RESTConfig)
	return err
}

func (l *Lab) startTemporal(ctx context.Context) (err error) {
	if shared := l.options.Shared; shared != nil && !l.options.TemporalOnDisk {
		l.TemporalAddress, l.TemporalUI = shared.temporal.Address, shared.temporal.UI
		l.TemporalNamespace, err = shared.temporal.AddNamespace(ctx)
		return err
	}
	config := temporal.Config{Tools: l.tools, Logs: l.LogDir()}
	if l.options.TemporalOnDisk {
		config.Database = l.statePath("temporal.db")
	}
	if l.temporal, err = temporal.Start(ctx, config); err != nil {
		return err
	}
	l.onDown(l.temporal.Kill)
	l.TemporalAddress, l.TemporalUI, l.TemporalNamespace = l.temporal.Address, l.temporal.UI, temporal.DefaultNamespace
	return nil
}

// blockSecondSet keeps the brokers of the second StatefulSet from starting until release is called. The caller creates
// every topic before it calls release, so that those brokers start without replicas.
func (l *Lab) blockSecondSet() (release func()) {
	var releases []func()
	for i := range l.options.SecondSet {
		releases = append(releases, l.startBlocker.Block(statefulset.PodName(secondBrokerSet, i)))
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}

func (l *Lab) createInitialData(ctx context.Context) error {
	for _, c := range l.clusters {
		if c.createInitialData != nil {
			if err := c.createInitialData(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Lab) startCloud(context.Context) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(l.network.Host(), "0"))
	if err != nil {
		return err
	}
	l.CloudURL = "http://" + listener.Addr().String()
	server := &http.Server{Handler: l.Cloud, ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // ends only through Close
	l.onDown(func() { _ = server.Close() })
	return l.writeDecantConfig(l.cloudToken)
}
