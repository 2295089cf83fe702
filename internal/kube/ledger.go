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
	ledgerKey = "ledger.json.gz"
	// maxPartBytes leaves room in a ConfigMap's 1 MiB. The lock has a ledger's first part, and further ConfigMaps the others.
	maxPartBytes = 900 << 10
)

func (l *Lock) partNames() []string { return strings.Fields(l.object.Annotations[markLedgerParts]) }

// readLedger fails if another attempt has replaced the parts since the lock was read.
func (l *Lock) readLedger(ctx context.Context) error {
	l.packed = slices.Clip(l.object.BinaryData[ledgerKey])
	for _, name := range l.partNames() {
		part, err := l.client.api.CoreV1().ConfigMaps(l.object.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading the ledger: %w", err)
		}
		l.packed = append(l.packed, part.BinaryData[ledgerKey]...)
	}
	return nil
}

// Load reads the ledger into entries, and leaves them alone if none was saved.
func (l *Lock) Load(entries any) error {
	if len(l.packed) == 0 {
		return nil
	}
	reader, err := gzip.NewReader(bytes.NewReader(l.packed))
	if err == nil {
		err = json.NewDecoder(reader).Decode(entries)
	}
	if err != nil {
		return fmt.Errorf("the ledger in ConfigMap %s is damaged: %w", inventory.NameOf(l.object), err)
	}
	return nil
}

// Save writes the ledger, unless another attempt has written it since the lock was read.
// New parts come first and under new names, so that the one write to the lock switches to them all.
func (l *Lock) Save(ctx context.Context, entries any) error {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(writer).Encode(entries), writer.Close()); err != nil {
		return err
	}
	parts, object := slices.Collect(slices.Chunk(packed.Bytes(), maxPartBytes)), l.object.DeepCopy()
	names, err := l.createParts(ctx, parts[1:])
	if err != nil {
		return fmt.Errorf("saving the ledger: %w", err)
	}
	object.BinaryData = map[string][]byte{ledgerKey: parts[0]}
	if delete(object.Annotations, markLedgerParts); len(names) > 0 {
		object.Annotations[markLedgerParts] = strings.Join(names, " ")
	}
	if object, err = l.client.api.CoreV1().ConfigMaps(object.Namespace).Update(ctx, object, metav1.UpdateOptions{}); err != nil {
		// The new parts stay until the lock goes, since even a conflict can be the answer to a resent write that has taken effect.
		return fmt.Errorf("saving the ledger: %w", err)
	}
	l.deleteParts(ctx, l.partNames())
	l.object, l.packed = object, packed.Bytes()
	return nil
}

func (l *Lock) createParts(ctx context.Context, parts [][]byte) (names []string, _ error) {
	for _, part := range parts {
		created, err := l.client.api.CoreV1().ConfigMaps(l.object.Namespace).Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{
				Name:            l.object.Name + "-" + rand.String(10),
				OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: l.object.Name, UID: l.object.UID}},
			},
			BinaryData: map[string][]byte{ledgerKey: part},
		}, metav1.CreateOptions{})
		if err != nil {
			l.deleteParts(ctx, names)
			return nil, err
		}
		names = append(names, created.Name)
	}
	return names, nil
}

// deleteParts may fail, since the garbage collector deletes whatever is left together with the lock.
func (l *Lock) deleteParts(ctx context.Context, names []string) {
	for _, name := range names {
		_ = l.client.api.CoreV1().ConfigMaps(l.object.Namespace).Delete(ctx, name, metav1.DeleteOptions{})
	}
}
