package kube

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/decant/decant/internal/inventory"
)

const (
	undoLogKey = "ledger.json.gz"
	// maxPartBytes is safely below a ConfigMap's limit of 1 MiB. The lock stores the first part of the undo log, and
	// each further part has its own ConfigMap.
	maxPartBytes = 900 << 10
)

func (l *Lock) partNames() []string {
	return strings.Fields(l.object.Annotations[undoLogPartsAnnotation])
}

// readUndoLog joins the parts of the undo log. It fails if another attempt has replaced the parts since the lock was
// read.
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

// Save writes the undo log, and fails if another attempt has written the lock since it was read. The extra parts are
// created first, under new names, so that a single write to the lock switches to the whole new log.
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
		// Keep the new parts. Even after a conflict the write may have taken effect, if the client has resent it.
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
