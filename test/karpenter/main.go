// Command karpenter runs Karpenter's own controllers with the kwok cloud provider, against the cluster that
// KUBECONFIG names. Unlike the official program, it installs the CRDs itself and listens on no port.
// It is a separate module because Karpenter needs a different version of client-go than Decant.
package main

import (
	"context"
	"errors"
	"log"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	kwokapis "sigs.k8s.io/karpenter/kwok/apis"
	kwok "sigs.k8s.io/karpenter/kwok/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/apis"
	karpenterv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

func main() {
	ctrl.SetLogger(zap.New())
	if err := run(injection.WithOptionsOrDie(ctrl.SetupSignalHandler(), options.Injectables...)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	config := ctrl.GetConfigOrDie()
	if _, err := envtest.InstallCRDs(config, envtest.CRDInstallOptions{CRDs: slices.Concat(apis.CRDs, kwokapis.CRDs)}); err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{Metrics: metrics.Options{BindAddress: "0"}, BaseContext: func() context.Context { return ctx }})
	if err != nil {
		return err
	}
	instanceTypes, err := kwok.ConstructInstanceTypes(ctx)
	if err = errors.Join(err, addIndexes(ctx, manager.GetFieldIndexer())); err != nil {
		return err
	}
	api, now := manager.GetClient(), clock.RealClock{}
	cloud := kwok.NewCloudProvider(ctx, api, instanceTypes)
	recorder := events.NewRecorder(manager.GetEventRecorderFor("karpenter")) //nolint:staticcheck,nolintlint // Karpenter takes only the old kind of recorder, which the linter does not report in every run
	for _, controller := range controllers.NewControllers(ctx, manager, now, api, recorder, cloud, cloud, state.NewCluster(now, api, cloud), nodeoverlay.NewInstanceTypeStore()) {
		if err := controller.Register(ctx, manager); err != nil {
			return err
		}
	}
	return manager.Start(ctx)
}

// addIndexes adds the cache indexes that Karpenter's controllers need to list objects by field.
func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	errs := []error{
		index(ctx, indexer, &corev1.Pod{}, "spec.nodeName", func(pod *corev1.Pod) string { return pod.Spec.NodeName }),
		index(ctx, indexer, &corev1.Node{}, "spec.providerID", func(node *corev1.Node) string { return node.Spec.ProviderID }),
		index(ctx, indexer, &storagev1.VolumeAttachment{}, "spec.nodeName", func(a *storagev1.VolumeAttachment) string { return a.Spec.NodeName }),
		index(ctx, indexer, &karpenterv1.NodeClaim{}, "status.providerID", func(claim *karpenterv1.NodeClaim) string { return claim.Status.ProviderID }),
	}
	for part, of := range map[string]func(*karpenterv1.NodeClassReference) string{
		"group": func(ref *karpenterv1.NodeClassReference) string { return ref.Group },
		"kind":  func(ref *karpenterv1.NodeClassReference) string { return ref.Kind },
		"name":  func(ref *karpenterv1.NodeClassReference) string { return ref.Name },
	} {
		errs = append(errs,
			index(ctx, indexer, &karpenterv1.NodeClaim{}, "spec.nodeClassRef."+part, func(claim *karpenterv1.NodeClaim) string { return of(claim.Spec.NodeClassRef) }),
			index(ctx, indexer, &karpenterv1.NodePool{}, "spec.template.spec.nodeClassRef."+part, func(pool *karpenterv1.NodePool) string { return of(pool.Spec.Template.Spec.NodeClassRef) }))
	}
	return errors.Join(errs...)
}

func index[T client.Object](ctx context.Context, indexer client.FieldIndexer, kind T, field string, value func(T) string) error {
	return indexer.IndexField(ctx, kind, field, func(object client.Object) []string { return []string{value(object.(T))} })
}
