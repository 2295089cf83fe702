package system

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

// ControllerRecognizer is a System that can have controllers: pods that are voters but not brokers, such as dedicated
// KRaft controllers.
type ControllerRecognizer interface {
	// RecognizeController returns the cluster's name if the pod seems to be a controller. The name is only a guess,
	// because the pod really belongs to whichever cluster lists it as a voter.
	RecognizeController(pod *corev1.Pod) (cluster string, ok bool)
}

// Catalog finds broker clusters among pods, and connects to them.
type Catalog struct {
	kube    Kubernetes
	systems []System
	entries []configEntry
}

// configEntry is one item of the list "clusters" in the worker's configuration, with its selector parsed.
type configEntry struct {
	Settings
	// selector is nil if the entry has no selector.
	selector labels.Selector
}

func (e configEntry) selects(pod *corev1.Pod) bool {
	return e.selector != nil && e.Namespace == pod.Namespace && e.selector.Matches(labels.Set(pod.Labels))
}

// NewCatalog returns a catalog of the given systems, or an error if an entry of the configuration is invalid.
func NewCatalog(kube Kubernetes, systems []System, settings []Settings) (*Catalog, error) {
	catalog := &Catalog{kube: kube, systems: systems}
	for i, s := range settings {
		entry, err := catalog.parseEntry(s)
		if err != nil {
			return nil, fmt.Errorf("clusters[%d]: %w", i, err)
		}
		catalog.entries = append(catalog.entries, entry)
	}
	return catalog, nil
}

func (c *Catalog) parseEntry(s Settings) (configEntry, error) {
	entry := configEntry{Settings: s}
	switch err := s.validate(); {
	case err != nil:
		return entry, err
	case s.System == membership.NoSystem:
	case c.systemNamed(s.System) == nil:
		names := lists.Map(c.systems, System.Name)
		return entry, fmt.Errorf("system %q is not one of %s, %s", s.System, strings.Join(names, ", "), membership.NoSystem)
	case c.settingsOf(s.ref()).Name != "":
		return entry, fmt.Errorf("cluster %s is configured twice", s.ref())
	}
	if err := c.checkSystemSpecificSettings(s); err != nil || !s.hasSelector() {
		return entry, err
	}
	var err error
	if entry.selector, err = labels.Parse(s.Selector); err != nil {
		return entry, fmt.Errorf("selector: %w", err)
	}
	return entry, nil
}

// checkSystemSpecificSettings rejects a setting that the entry's system does not accept.
func (c *Catalog) checkSystemSpecificSettings(s Settings) error {
	for _, setting := range s.systemSpecificSettings() {
		var acceptingSystems []string
		for _, system := range c.systems {
			if accepter, ok := system.(SettingAccepter); ok && accepter.AcceptsSetting(setting) {
				acceptingSystems = append(acceptingSystems, system.Name())
			}
		}
		if !slices.Contains(acceptingSystems, s.System) {
			return fmt.Errorf("%s is only for the system %s", setting, strings.Join(acceptingSystems, " or "))
		}
	}
	return nil
}

// role is a pod's role in its cluster.
type role int

const (
	roleNone role = iota
	roleBroker
	roleController
)

// unselectedSuffix is added to the cluster name of a pod that looks like one of the cluster's brokers, but that the
// cluster's selector does not match. Such pods then form a separate cluster, because it is unsafe to treat them either
// as brokers of the selected cluster or as ordinary pods.
const unselectedSuffix = "-unselected"

// classify finds a pod's cluster and role. It tries Decant's own annotation, then the configuration's selectors, and
// then each system's recognition. An entry with "system: none" declares that pods are not members, but it overrides
// only the recognition.
func (c *Catalog) classify(pod *corev1.Pod) (model.ClusterRef, role) {
	if system, name, _ := strings.Cut(pod.Annotations[observed.MemberOfAnnotation], "/"); name != "" && c.systemNamed(system) != nil {
		return model.ClusterRef{Namespace: pod.Namespace, Name: name, System: system}, roleBroker
	}
	for _, entry := range c.entries {
		if entry.System != membership.NoSystem && entry.selects(pod) {
			return entry.ref(), roleBroker
		}
	}
	ref, podRole := c.recognize(pod)
	if podRole == roleBroker && c.settingsOf(ref).hasSelector() {
		ref.Name += unselectedSuffix
	}
	for _, entry := range c.entries {
		namesPodsCluster := entry.selector == nil && entry.Namespace == ref.Namespace && entry.Name == ref.Name
		if entry.System == membership.NoSystem && (namesPodsCluster || entry.selects(pod)) {
			return model.ClusterRef{}, roleNone
		}
	}
	return ref, podRole
}

func (c *Catalog) recognize(pod *corev1.Pod) (model.ClusterRef, role) {
	if isTransient(pod) {
		return model.ClusterRef{}, roleNone
	}
	for _, system := range c.systems {
		if name, ok := system.Recognize(pod); ok {
			return model.ClusterRef{Namespace: pod.Namespace, Name: name, System: system.Name()}, roleBroker
		}
		if recognizer, has := system.(ControllerRecognizer); has {
			if name, ok := recognizer.RecognizeController(pod); ok {
				return model.ClusterRef{Namespace: pod.Namespace, Name: name, System: system.Name()}, roleController
			}
		}
	}
	return model.ClusterRef{}, roleNone
}

// Locate returns the pod's cluster. It returns false if the pod is not a broker.
func (c *Catalog) Locate(pod *corev1.Pod) (model.ClusterRef, bool) {
	if ref, podRole := c.classify(pod); podRole == roleBroker {
		return ref, true
	}
	return model.ClusterRef{}, false
}

// IsMember reports whether a pod is, or looks like, a broker or a voter of any cluster.
func (c *Catalog) IsMember(pod *corev1.Pod) bool {
	_, podRole := c.classify(pod)
	return podRole != roleNone
}

// Find groups the pods of brokers and controllers by cluster, without connecting to them. Clusters that have only
// controllers come last. The clusters with brokers are therefore read first, and may turn out to list those controllers
// as their voters.
func (c *Catalog) Find(pods []corev1.Pod) []*observed.DiscoveredCluster {
	var clusters []*observed.DiscoveredCluster
	for i := range pods {
		ref, podRole := c.classify(&pods[i])
		if podRole == roleNone {
			continue
		}
		index := slices.IndexFunc(clusters, func(discovered *observed.DiscoveredCluster) bool { return discovered.Ref == ref })
		if index < 0 {
			index = len(clusters)
			clusters = append(clusters, &observed.DiscoveredCluster{Ref: ref, Configured: c.settingsOf(ref).Name != ""})
		}
		if discovered := clusters[index]; podRole == roleBroker {
			discovered.Pods = append(discovered.Pods, pods[i].Name)
		} else {
			discovered.Controllers = append(discovered.Controllers, pods[i].Name)
		}
	}
	slices.SortStableFunc(clusters, func(a, b *observed.DiscoveredCluster) int {
		return lists.FalseFirst(a.HasOnlyControllers(), b.HasOnlyControllers())
	})
	return clusters
}

// IsBroker reports whether the pod is a broker of the cluster.
func (c *Catalog) IsBroker(ref model.ClusterRef, pod *corev1.Pod) bool {
	located, ok := c.Locate(pod)
	return ok && located.Is(ref)
}

// Connect reads the cluster's credentials afresh, and opens a connection. The caller must close the connection.
func (c *Catalog) Connect(ctx context.Context, ref model.ClusterRef) (Connection, error) {
	system := c.systemNamed(ref.System)
	if system == nil {
		return Connection{}, fmt.Errorf("this worker does not know the system %q", ref.System)
	}
	cluster, err := system.Connect(ctx, c.connectConfig(ref))
	return Connection{Cluster: cluster, Ref: ref}, err
}

func (c *Catalog) connectConfig(ref model.ClusterRef) ConnectConfig {
	return ConnectConfig{Ref: ref, Settings: c.settingsOf(ref), Kube: c.kube, IsBroker: func(pod *corev1.Pod) bool { return c.IsBroker(ref, pod) }}
}

func (c *Catalog) systemNamed(name string) System {
	system, _ := lists.Find(c.systems, func(s System) bool { return s.Name() == name })
	return system
}

func (c *Catalog) settingsOf(ref model.ClusterRef) Settings {
	entry, _ := lists.Find(c.entries, func(entry configEntry) bool { return entry.ref().Is(ref) })
	return entry.Settings
}

// RefusalClassifier is a System that can distinguish a broker's refusal of a request from an outage.
type RefusalClassifier interface {
	IsRefusal(err error) bool
}

// WrapRefusal wraps err in an observed.RefusedError if the cluster's system classifies err as a refusal. Otherwise it
// returns err unchanged.
func (c *Catalog) WrapRefusal(ref model.ClusterRef, err error) error {
	if classifier, ok := c.systemNamed(ref.System).(RefusalClassifier); ok && classifier.IsRefusal(err) {
		return observed.RefusedError{Err: err}
	}
	return err
}
