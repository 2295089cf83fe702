// Package clientset has typed Kubernetes clients for only the resources that Decant uses. They are called in the same
// way as those of client-go's clientset, and are built on the same generic client. To use another resource, add a field
// to its group's struct, and set the field in New.
//
// Product code must not import client-go's kubernetes, kubernetes/typed, informers or discovery packages, directly or
// through a library. Each of them registers every API group of Kubernetes, which adds 15 MB or more to the program.
// Tests may import them, and can adapt a fake clientset with clientsettest.Wrap.
package clientset

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

// Clientset gives access to each API group. Every function field here, and in the groups' structs, matches the
// client-go method of the same name.
type Clientset struct {
	AdmissionregistrationV1 func() AdmissionregistrationV1
	AppsV1                  func() AppsV1
	AuthenticationV1        func() AuthenticationV1
	AuthorizationV1         func() AuthorizationV1
	AutoscalingV2           func() AutoscalingV2
	BatchV1                 func() BatchV1
	CoreV1                  func() CoreV1
	PolicyV1                func() PolicyV1
	StorageV1               func() StorageV1
	Discovery               func() Discovery

	// NoWatchList is true for a fake that cannot stream an informer's first list over a watch.
	NoWatchList bool
}

// IsWatchListSemanticsUnSupported tells client-go's informers whether they must fetch their first list with List. They
// find this method by its name.
func (c *Clientset) IsWatchListSemanticsUnSupported() bool { return c.NoWatchList }

// AdmissionregistrationV1 has the clients of admissionregistration/v1.
type AdmissionregistrationV1 struct {
	ValidatingAdmissionPolicies func() Resource[*admissionv1.ValidatingAdmissionPolicy, *admissionv1.ValidatingAdmissionPolicyList]
}

// AppsV1 has the clients of apps/v1.
type AppsV1 struct {
	Deployments  func(namespace string) Resource[*appsv1.Deployment, *appsv1.DeploymentList]
	ReplicaSets  func(namespace string) Resource[*appsv1.ReplicaSet, *appsv1.ReplicaSetList]
	StatefulSets func(namespace string) Resource[*appsv1.StatefulSet, *appsv1.StatefulSetList]
}

// AuthenticationV1 has the clients of authentication/v1.
type AuthenticationV1 struct {
	SelfSubjectReviews func() Creator[*authenticationv1.SelfSubjectReview]
	TokenReviews       func() Creator[*authenticationv1.TokenReview]
}

// AuthorizationV1 has the clients of authorization/v1.
type AuthorizationV1 struct {
	SelfSubjectAccessReviews func() Creator[*authorizationv1.SelfSubjectAccessReview]
	SubjectAccessReviews     func() Creator[*authorizationv1.SubjectAccessReview]
}

// AutoscalingV2 has the clients of autoscaling/v2.
type AutoscalingV2 struct {
	HorizontalPodAutoscalers func(namespace string) Resource[*autoscalingv2.HorizontalPodAutoscaler, *autoscalingv2.HorizontalPodAutoscalerList]
}

// BatchV1 has the clients of batch/v1.
type BatchV1 struct {
	CronJobs func(namespace string) Resource[*batchv1.CronJob, *batchv1.CronJobList]
	Jobs     func(namespace string) Resource[*batchv1.Job, *batchv1.JobList]
}

// CoreV1 has the clients of the core API group.
type CoreV1 struct {
	ConfigMaps             func(namespace string) Resource[*corev1.ConfigMap, *corev1.ConfigMapList]
	Events                 func(namespace string) Resource[*corev1.Event, *corev1.EventList]
	Nodes                  func() Resource[*corev1.Node, *corev1.NodeList]
	PersistentVolumeClaims func(namespace string) Resource[*corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaimList]
	PersistentVolumes      func() Resource[*corev1.PersistentVolume, *corev1.PersistentVolumeList]
	Pods                   func(namespace string) Resource[*corev1.Pod, *corev1.PodList]
	ResourceQuotas         func(namespace string) Resource[*corev1.ResourceQuota, *corev1.ResourceQuotaList]
	Secrets                func(namespace string) Resource[*corev1.Secret, *corev1.SecretList]
	Services               func(namespace string) Resource[*corev1.Service, *corev1.ServiceList]
	RESTClient             func() rest.Interface
}

// PolicyV1 has the clients of policy/v1.
type PolicyV1 struct {
	PodDisruptionBudgets func(namespace string) Resource[*policyv1.PodDisruptionBudget, *policyv1.PodDisruptionBudgetList]
	Evictions            func(namespace string) Evictor
}

// StorageV1 has the clients of storage/v1.
type StorageV1 struct {
	CSINodes             func() Resource[*storagev1.CSINode, *storagev1.CSINodeList]
	CSIStorageCapacities func(namespace string) Resource[*storagev1.CSIStorageCapacity, *storagev1.CSIStorageCapacityList]
	StorageClasses       func() Resource[*storagev1.StorageClass, *storagev1.StorageClassList]
	VolumeAttachments    func() Resource[*storagev1.VolumeAttachment, *storagev1.VolumeAttachmentList]
}

// Creator is the client of a resource that can only be created, such as a TokenReview.
type Creator[T any] interface {
	Create(ctx context.Context, object T, options metav1.CreateOptions) (T, error)
}

// Resource is the client of a resource whose objects have type T and whose lists have type L.
type Resource[T, L any] interface {
	Creator[T]
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	List(ctx context.Context, options metav1.ListOptions) (L, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
	Update(ctx context.Context, object T, options metav1.UpdateOptions) (T, error)
	Patch(ctx context.Context, name string, patchType types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (T, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
}

// Evictor evicts pods.
type Evictor interface {
	Evict(ctx context.Context, eviction *policyv1.Eviction) error
}

// Discovery asks the API server about itself.
type Discovery interface {
	ServerVersionWithContext(ctx context.Context) (*version.Info, error)
}

var (
	scheme         = newScheme()
	codecs         = serializer.NewCodecFactory(scheme)
	parameterCodec = runtime.NewParameterCodec(scheme)
)

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	groups := runtime.NewSchemeBuilder(
		admissionv1.AddToScheme, appsv1.AddToScheme, authenticationv1.AddToScheme, authorizationv1.AddToScheme,
		autoscalingv2.AddToScheme, batchv1.AddToScheme, corev1.AddToScheme, policyv1.AddToScheme, storagev1.AddToScheme,
	)
	utilruntime.Must(groups.AddToScheme(scheme))
	return scheme
}

// New returns clients that share one HTTP client and one rate limit. It makes no request.
func New(config *rest.Config) (*Clientset, error) {
	shared := *config
	shared.UserAgent = cmp.Or(shared.UserAgent, rest.DefaultKubernetesUserAgent())
	shared.NegotiatedSerializer = rest.CodecFactoryForGeneratedClient(scheme, codecs).WithoutConversion()
	if shared.RateLimiter == nil && shared.QPS > 0 {
		shared.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(shared.QPS, shared.Burst)
	}
	httpClient, err := rest.HTTPClientFor(&shared)
	if err != nil {
		return nil, err
	}
	restClient := func(group schema.GroupVersion) rest.Interface {
		config := shared
		config.GroupVersion, config.APIPath = &group, "/apis"
		if group.Group == corev1.GroupName {
			config.APIPath = "/api"
		}
		client, groupErr := rest.RESTClientForConfigAndClient(&config, httpClient)
		err = cmp.Or(err, groupErr)
		return client
	}
	var (
		admissionregistration = restClient(admissionv1.SchemeGroupVersion)
		apps                  = restClient(appsv1.SchemeGroupVersion)
		authentication        = restClient(authenticationv1.SchemeGroupVersion)
		authorization         = restClient(authorizationv1.SchemeGroupVersion)
		autoscaling           = restClient(autoscalingv2.SchemeGroupVersion)
		batch                 = restClient(batchv1.SchemeGroupVersion)
		core                  = restClient(corev1.SchemeGroupVersion)
		policy                = restClient(policyv1.SchemeGroupVersion)
		storage               = restClient(storagev1.SchemeGroupVersion)
	)
	if err != nil {
		return nil, err
	}
	return &Clientset{
		AdmissionregistrationV1: constant(AdmissionregistrationV1{
			ValidatingAdmissionPolicies: clusterScoped[*admissionv1.ValidatingAdmissionPolicy, *admissionv1.ValidatingAdmissionPolicyList](
				admissionregistration, "validatingadmissionpolicies"),
		}),
		AppsV1: constant(AppsV1{
			Deployments:  namespaced[*appsv1.Deployment, *appsv1.DeploymentList](apps, "deployments"),
			ReplicaSets:  namespaced[*appsv1.ReplicaSet, *appsv1.ReplicaSetList](apps, "replicasets"),
			StatefulSets: namespaced[*appsv1.StatefulSet, *appsv1.StatefulSetList](apps, "statefulsets"),
		}),
		AuthenticationV1: constant(AuthenticationV1{
			SelfSubjectReviews: createOnly[*authenticationv1.SelfSubjectReview](authentication, "selfsubjectreviews"),
			TokenReviews:       createOnly[*authenticationv1.TokenReview](authentication, "tokenreviews"),
		}),
		AuthorizationV1: constant(AuthorizationV1{
			SelfSubjectAccessReviews: createOnly[*authorizationv1.SelfSubjectAccessReview](authorization, "selfsubjectaccessreviews"),
			SubjectAccessReviews:     createOnly[*authorizationv1.SubjectAccessReview](authorization, "subjectaccessreviews"),
		}),
		AutoscalingV2: constant(AutoscalingV2{
			HorizontalPodAutoscalers: namespaced[*autoscalingv2.HorizontalPodAutoscaler, *autoscalingv2.HorizontalPodAutoscalerList](
				autoscaling, "horizontalpodautoscalers"),
		}),
		BatchV1: constant(BatchV1{
			CronJobs: namespaced[*batchv1.CronJob, *batchv1.CronJobList](batch, "cronjobs"),
			Jobs:     namespaced[*batchv1.Job, *batchv1.JobList](batch, "jobs"),
		}),
		CoreV1: constant(CoreV1{
			ConfigMaps:             namespaced[*corev1.ConfigMap, *corev1.ConfigMapList](core, "configmaps"),
			Events:                 namespaced[*corev1.Event, *corev1.EventList](core, "events"),
			Nodes:                  clusterScoped[*corev1.Node, *corev1.NodeList](core, "nodes"),
			PersistentVolumeClaims: namespaced[*corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaimList](core, "persistentvolumeclaims"),
			PersistentVolumes:      clusterScoped[*corev1.PersistentVolume, *corev1.PersistentVolumeList](core, "persistentvolumes"),
			Pods:                   namespaced[*corev1.Pod, *corev1.PodList](core, "pods"),
			ResourceQuotas:         namespaced[*corev1.ResourceQuota, *corev1.ResourceQuotaList](core, "resourcequotas"),
			Secrets:                namespaced[*corev1.Secret, *corev1.SecretList](core, "secrets"),
			Services:               namespaced[*corev1.Service, *corev1.ServiceList](core, "services"),
			RESTClient:             constant(core),
		}),
		PolicyV1: constant(PolicyV1{
			PodDisruptionBudgets: namespaced[*policyv1.PodDisruptionBudget, *policyv1.PodDisruptionBudgetList](policy, "poddisruptionbudgets"),
			Evictions:            func(string) Evictor { return evictor{policy} },
		}),
		StorageV1: constant(StorageV1{
			CSINodes:             clusterScoped[*storagev1.CSINode, *storagev1.CSINodeList](storage, "csinodes"),
			CSIStorageCapacities: namespaced[*storagev1.CSIStorageCapacity, *storagev1.CSIStorageCapacityList](storage, "csistoragecapacities"),
			StorageClasses:       clusterScoped[*storagev1.StorageClass, *storagev1.StorageClassList](storage, "storageclasses"),
			VolumeAttachments:    clusterScoped[*storagev1.VolumeAttachment, *storagev1.VolumeAttachmentList](storage, "volumeattachments"),
		}),
		Discovery: constant[Discovery](discovery{core}),
	}, nil
}

// object is a pointer to a Kubernetes object.
type object interface {
	runtime.Object
	metav1.Object
}

func namespaced[T object, L runtime.Object](client rest.Interface, resource string) func(string) Resource[T, L] {
	return func(namespace string) Resource[T, L] {
		return gentype.NewClientWithList(resource, client, parameterCodec, namespace, newObject[T], newObject[L], gentype.PrefersProtobuf[T]())
	}
}

func clusterScoped[T object, L runtime.Object](client rest.Interface, resource string) func() Resource[T, L] {
	return constant(namespaced[T, L](client, resource)(metav1.NamespaceNone))
}

func createOnly[T object](client rest.Interface, resource string) func() Creator[T] {
	return constant[Creator[T]](gentype.NewClient(resource, client, parameterCodec, metav1.NamespaceNone, newObject[T], gentype.PrefersProtobuf[T]()))
}

// newObject returns a pointer, of type P, to a new zero value.
func newObject[P any]() P { return reflect.New(reflect.TypeFor[P]().Elem()).Interface().(P) }

func constant[T any](value T) func() T { return func() T { return value } }

type evictor struct{ client rest.Interface }

// Evict differs from client-go's Evict in two ways. First, it never retries. client-go would sleep for the whole
// Retry-After of a 429, whereas Decant's drain watches for changes and can retry sooner. Second, it puts the dry-run
// option in the query string as well as the body, because webhooks would otherwise treat the dry run as real.
func (e evictor) Evict(ctx context.Context, eviction *policyv1.Eviction) error {
	request := e.client.Post().AbsPath("/api/v1").Namespace(eviction.Namespace).
		Resource("pods").Name(eviction.Name).SubResource("eviction").MaxRetries(0).Body(eviction)
	for _, dryRun := range cmp.Or(eviction.DeleteOptions, &metav1.DeleteOptions{}).DryRun {
		request.Param("dryRun", dryRun)
	}
	return request.Do(ctx).Error()
}

type discovery struct{ client rest.Interface }

func (d discovery) ServerVersionWithContext(ctx context.Context) (*version.Info, error) {
	body, err := d.client.Get().AbsPath("/version").Do(ctx).Raw()
	if err != nil {
		return nil, err
	}
	var info version.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return nil, fmt.Errorf("unable to parse the server version: %w", err)
	}
	return &info, nil
}
