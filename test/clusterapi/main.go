// Command cluster-api runs Cluster API's own controllers and admission webhooks for Clusters, MachineDeployments,
// MachineSets and Machines, against the cluster that KUBECONFIG names. Unlike the official program, it installs the
// CRDs and webhooks itself and listens only on loopback. It is a separate module because Cluster API needs a
// different version of client-go than Decant.
package main

import (
	"context"
	"errors"
	"log"
	"path/filepath"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/kubernetes/scheme"
	clusterv1beta1 "sigs.k8s.io/cluster-api/api/core/v1beta1" //nolint:staticcheck,nolintlint // the controllers still serve it, which the linter does not report in every run
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/core/reconcilers/cluster"
	"sigs.k8s.io/cluster-api/core/reconcilers/machine"
	"sigs.k8s.io/cluster-api/core/reconcilers/machinedeployment"
	"sigs.k8s.io/cluster-api/core/reconcilers/machineset"
	"sigs.k8s.io/cluster-api/core/setup"
	"sigs.k8s.io/cluster-api/core/webhooks/admission"
	"sigs.k8s.io/cluster-api/util/index"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

const name = "cluster-api"

// source is the folder of Cluster API's module, which has its manifests. The Makefile sets it.
var source string

func main() {
	ctrl.SetLogger(zap.New())
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	config, manifests := ctrl.GetConfigOrDie(), filepath.Join(source, "core", "config")
	config.QPS = -1
	hooks := envtest.WebhookInstallOptions{Paths: []string{filepath.Join(manifests, "webhook", "manifests.yaml")}, LocalServingHost: "127.0.0.1"}
	if err := errors.Join(clusterv1.AddToScheme(scheme.Scheme), clusterv1beta1.AddToScheme(scheme.Scheme), apiextensionsv1.AddToScheme(scheme.Scheme), hooks.Install(config)); err != nil {
		return err
	}
	defer hooks.Cleanup() //nolint:errcheck // it only removes the certificates' folder
	if _, err := envtest.InstallCRDs(config, envtest.CRDInstallOptions{Paths: []string{filepath.Join(manifests, "crd", "bases")}}); err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Metrics: metrics.Options{BindAddress: "0"}, Cache: setup.ManagerCacheOptions(scheme.Scheme, name, "", 10*time.Minute), Client: setup.ManagerClientOptions(),
		WebhookServer: webhook.NewServer(webhook.Options{Host: hooks.LocalServingHost, Port: hooks.LocalServingPort, CertDir: hooks.LocalServingCertDir}),
	})
	if err == nil {
		err = addControllers(ctx, manager)
	}
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}

func addControllers(ctx context.Context, manager ctrl.Manager) error {
	api, reader, options := manager.GetClient(), manager.GetAPIReader(), controller.Options{MaxConcurrentReconciles: 4}
	workload, err := clustercache.SetupWithManager(ctx, manager, clustercache.Options{
		SecretClient: reader, Cache: setup.ClusterCacheCacheOptions(), Client: setup.ClusterCacheClientOptions(name, 100, 200),
	}, options)
	if err != nil {
		return err
	}
	return errors.Join(
		index.AddDefaultIndexes(ctx, manager),
		(&cluster.Reconciler{Client: api, APIReader: reader, ClusterCache: workload, RemoteConnectionGracePeriod: time.Minute}).SetupWithManager(ctx, manager, options),
		(&machine.Reconciler{Client: api, APIReader: reader, ClusterCache: workload, RemoteConditionsGracePeriod: 5 * time.Minute}).SetupWithManager(ctx, manager, options),
		(&machineset.Reconciler{Client: api, APIReader: reader, ClusterCache: workload}).SetupWithManager(ctx, manager, options),
		(&machinedeployment.Reconciler{Client: api, APIReader: reader}).SetupWithManager(ctx, manager, options),
		(&admission.Cluster{Client: api, ClusterCacheReader: workload}).SetupWebhookWithManager(manager),
		(&admission.Machine{}).SetupWebhookWithManager(manager),
		(&admission.MachineSet{}).SetupWebhookWithManager(manager),
		(&admission.MachineDeployment{}).SetupWebhookWithManager(manager),
	)
}
