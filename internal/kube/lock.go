package kube

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/util/retry"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

const managedByLabel = "app.kubernetes.io/managed-by"

// Lock is the ConfigMap that gives one upgrade, its owner, exclusive use of a broker cluster. It never expires. It also
// stores the undo log: the earlier values of the settings that Decant has changed inside the cluster.
type Lock struct {
	client         *Client
	object         *corev1.ConfigMap
	gzippedUndoLog []byte
}

// lockName names the lock after the id that the brokers report for their cluster, so that workers with different
// configurations use the same lock.
func lockName(cluster model.ClusterRef) string { return "decant-lock-" + Digest(cluster.ID) }

func (c *Client) readLock(ctx context.Context, cluster model.ClusterRef) (*corev1.ConfigMap, error) {
	return nilIfNotFound(c.api.CoreV1().ConfigMaps(cluster.Namespace).Get(ctx, lockName(cluster), metav1.GetOptions{}))
}

// readOwnLock reads the cluster's lock. It returns nil unless the owner has the lock.
func (c *Client) readOwnLock(ctx context.Context, owner Owner, cluster model.ClusterRef) (*corev1.ConfigMap, error) {
	lock, err := c.readLock(ctx, cluster)
	if err != nil || lock == nil || !owner.HasLocked(lock) {
		return nil, err
	}
	return lock, nil
}

// HasClusterLock reports whether the owner has the cluster's lock.
func (c *Client) HasClusterLock(ctx context.Context, owner Owner, cluster model.ClusterRef) (bool, error) {
	lock, err := c.readOwnLock(ctx, owner, cluster)
	return lock != nil, err
}

// OtherClusterLockHolder returns the id of the upgrade that has the cluster's lock. It returns "" if the cluster is not
// locked, or if the owner has the lock.
func (c *Client) OtherClusterLockHolder(ctx context.Context, owner Owner, cluster model.ClusterRef) (string, error) {
	object, err := c.readLock(ctx, cluster)
	if err != nil || object == nil || owner.HasLocked(object) {
		return "", err
	}
	return object.Annotations[upgradeAnnotation], nil
}

// ClusterLockHolders maps each locked cluster in a namespace, as namespace/name, to the upgrade that has its lock. It
// lists the locks, so the caller does not need the clusters' ids.
func (c *Client) ClusterLockHolders(ctx context.Context, namespace string) (map[string]string, error) {
	locks, err := c.locksIn(ctx, namespace)
	holders := map[string]string{}
	for _, lock := range locks {
		holders[lock.Annotations[clusterAnnotation]] = lock.Annotations[upgradeAnnotation]
	}
	return holders, err
}

// LockCluster locks a cluster for the owner. It returns a LockedError if another upgrade has the lock.
func (c *Client) LockCluster(ctx context.Context, owner Owner, cluster model.ClusterRef) error {
	object, err := c.readLock(ctx, cluster)
	switch {
	case err != nil:
		return err
	case object != nil && owner.HasLocked(object):
		return nil
	case object != nil:
		return &LockedError{Subject: "cluster " + cluster.String(), Holder: object.Annotations[upgradeAnnotation]}
	}
	object = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name:        lockName(cluster),
		Labels:      map[string]string{managedByLabel: "decant"},
		Annotations: map[string]string{clusterAnnotation: cluster.String(), systemAnnotation: cluster.System, clusterIDAnnotation: cluster.ID},
	}}
	owner.Annotate(&object.ObjectMeta)
	fence.Drop(ctx, lockName(cluster)) // the fence may still have RequireLock's check for an earlier, deleted lock
	_, err = c.api.CoreV1().ConfigMaps(cluster.Namespace).Create(ctx, object, metav1.CreateOptions{})
	return err
}

// UnlockCluster deletes a cluster's lock if the owner has it.
func (c *Client) UnlockCluster(ctx context.Context, owner Owner, cluster model.ClusterRef) error {
	object, err := c.readOwnLock(ctx, owner, cluster)
	if object == nil {
		return err
	}
	return ignoreGoneOrChanged(c.api.CoreV1().ConfigMaps(cluster.Namespace).Delete(ctx, object.Name,
		*metav1.NewPreconditionDeleteOptions(string(object.UID))))
}

// RequireLock reads a cluster's lock with its undo log, and fails if the owner no longer has the lock. It also adds
// this ownership check to the fence in ctx, so that the check is repeated before every later write.
func (c *Client) RequireLock(ctx context.Context, owner Owner, cluster model.ClusterRef) (*Lock, error) {
	read := func(ctx context.Context) (*corev1.ConfigMap, error) {
		object, err := c.readOwnLock(ctx, owner, cluster)
		if err == nil && object == nil {
			err = lockLostError(cluster.String())
		}
		return object, err
	}
	fence.Require(ctx, lockName(cluster), func(ctx context.Context) error {
		_, err := read(ctx)
		return err
	})
	object, err := read(ctx)
	if err != nil {
		return nil, err
	}
	lock := &Lock{client: c, object: object}
	return lock, lock.readUndoLog(ctx)
}

func (c *Client) locksIn(ctx context.Context, namespace string) ([]corev1.ConfigMap, error) {
	return listAll[corev1.ConfigMap](ctx, c.api.CoreV1().ConfigMaps(namespace).List, metav1.ListOptions{LabelSelector: managedByLabel + "=decant"})
}

// annotateLock sets an annotation on the owner's lock. An empty value removes the annotation.
func (c *Client) annotateLock(ctx context.Context, owner Owner, cluster model.ClusterRef, key, value string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lock, err := c.readOwnLock(ctx, owner, cluster)
		if lock == nil || lock.Annotations[key] == value {
			return err
		}
		lock.Annotations[key] = value
		if value == "" {
			delete(lock.Annotations, key)
		}
		_, err = c.api.CoreV1().ConfigMaps(lock.Namespace).Update(ctx, lock, metav1.UpdateOptions{})
		return err
	})
}

// RecordInLock stores a value as JSON in an annotation of a cluster's lock, and fails if the owner has lost the lock.
// A caller records a change before it makes the change, so that a cleanup can find and undo it.
func (c *Client) RecordInLock(ctx context.Context, owner Owner, cluster model.ClusterRef, key string, value any) error {
	if _, err := c.RequireLock(ctx, owner, cluster); err != nil {
		return err
	}
	encoded, _ := json.Marshal(value) // strings and numbers always encode
	return c.annotateLock(ctx, owner, cluster, key, string(encoded))
}

// RecordsInLock reads the values that RecordInLock has stored under keys that start with prefix, sorted by key. It
// returns nothing unless the owner has the lock.
func RecordsInLock[T any](ctx context.Context, c *Client, owner Owner, cluster model.ClusterRef, prefix string) (records []T, _ error) {
	lock, err := c.readOwnLock(ctx, owner, cluster)
	if lock == nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(lock.Annotations)) {
		if !strings.HasPrefix(key, prefix) || lock.Annotations[key] == "" {
			continue
		}
		var record T
		if err := decodeRecord(lock, key, &record); err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, nil
}

// Recorded decodes the value that Record has stored under a key. If there is none, it leaves value unchanged.
func (l *Lock) Recorded(key string, value any) error { return decodeRecord(l.object, key, value) }

func decodeRecord(lock *corev1.ConfigMap, key string, value any) error {
	if encoded := lock.Annotations[key]; encoded != "" {
		if err := json.Unmarshal([]byte(encoded), value); err != nil {
			return fmt.Errorf("the annotation %s of ConfigMap %s is damaged: %w", key, inventory.NameOf(lock), err)
		}
	}
	return nil
}

// Record stores a value as JSON in an annotation of the lock. Unlike RecordInLock, it fails if somebody has written the
// lock since it was read, so the value may depend on the one that it replaces.
func (l *Lock) Record(ctx context.Context, key string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	object := l.object.DeepCopy()
	object.Annotations[key] = string(encoded)
	if object, err = l.client.api.CoreV1().ConfigMaps(object.Namespace).Update(ctx, object, metav1.UpdateOptions{}); err != nil {
		return fmt.Errorf("updating the lock: %w", err)
	}
	l.object = object
	return nil
}

const (
	undoLogKey = "ledger.json.gz"
	// maxPartBytes is safely below a ConfigMap's limit of 1 MiB. The lock stores the first part of the undo log, and
	// each further part has its own ConfigMap.
	maxPartBytes = 900 << 10
)

func (l *Lock) partNames() []string {
	return strings.Fields(l.object.Annotations[undoLogPartsAnnotation])
}

// readUndoLog joins the parts of the undo log. It fails if another attempt of the activity has just replaced the parts.
func (l *Lock) readUndoLog(ctx context.Context) error {
	l.gzippedUndoLog = slices.Clip(l.object.BinaryData[undoLogKey])
	for _, name := range l.partNames() {
		part, err := l.client.api.CoreV1().ConfigMaps(l.object.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading the undo log: %w", err)
		}
		l.gzippedUndoLog = append(l.gzippedUndoLog, part.BinaryData[undoLogKey]...)
	}
	return nil
}

// Load decodes the undo log into entries. If no undo log was saved, it leaves entries unchanged.
func (l *Lock) Load(entries any) error {
	if len(l.gzippedUndoLog) == 0 {
		return nil
	}
	reader, err := gzip.NewReader(bytes.NewReader(l.gzippedUndoLog))
	if err == nil {
		err = json.NewDecoder(reader).Decode(entries)
	}
	if err != nil {
		return fmt.Errorf("the undo log in ConfigMap %s is damaged: %w", inventory.NameOf(l.object), err)
	}
	return nil
}

// Save writes the undo log, and fails if another attempt of the activity has written the lock since it was read. The
// extra parts are created first, under new names, so that a single write to the lock switches to the whole new log.
func (l *Lock) Save(ctx context.Context, entries any) error {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	if err := errors.Join(json.NewEncoder(writer).Encode(entries), writer.Close()); err != nil {
		return err
	}
	parts, object := slices.Collect(slices.Chunk(compressed.Bytes(), maxPartBytes)), l.object.DeepCopy()
	names, err := l.createParts(ctx, parts[1:])
	if err != nil {
		return fmt.Errorf("saving the undo log: %w", err)
	}
	object.BinaryData = map[string][]byte{undoLogKey: parts[0]}
	delete(object.Annotations, undoLogPartsAnnotation)
	if len(names) > 0 {
		object.Annotations[undoLogPartsAnnotation] = strings.Join(names, " ")
	}
	if object, err = l.client.api.CoreV1().ConfigMaps(object.Namespace).Update(ctx, object, metav1.UpdateOptions{}); err != nil {
		// Keep the new parts, because the update may have taken effect. Even a conflict can mean that the client resent
		// an update that had succeeded.
		return fmt.Errorf("saving the undo log: %w", err)
	}
	l.deleteParts(ctx, l.partNames())
	l.object, l.gzippedUndoLog = object, compressed.Bytes()
	return nil
}

func (l *Lock) createParts(ctx context.Context, parts [][]byte) (names []string, _ error) {
	for _, part := range parts {
		created, err := l.client.api.CoreV1().ConfigMaps(l.object.Namespace).Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{
				Name:            l.object.Name + "-" + rand.String(10),
				OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: l.object.Name, UID: l.object.UID}},
			},
			BinaryData: map[string][]byte{undoLogKey: part},
		}, metav1.CreateOptions{})
		if err != nil {
			l.deleteParts(ctx, names)
			return nil, err
		}
		names = append(names, created.Name)
	}
	return names, nil
}

// deleteParts ignores errors, because the garbage collector deletes any remaining parts together with the lock.
func (l *Lock) deleteParts(ctx context.Context, names []string) {
	for _, name := range names {
		_ = l.client.api.CoreV1().ConfigMaps(l.object.Namespace).Delete(ctx, name, metav1.DeleteOptions{})
	}
}
