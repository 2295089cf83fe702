package strimzi

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/test/lab/crd"
	"github.com/decant/decant/test/lab/pki"
	"github.com/decant/decant/test/lab/spec"
)

// The names of the KafkaUsers. The name of a user's Secret begins with secretPrefix, as it would if the User Operator
// were configured with a prefix.
const (
	CertificateUser = "decant"
	PasswordUser    = "admin"
	secretPrefix    = "user-"
)

// BrokerIDRange is the value of the next-node-ids annotation with which Install creates the brokers' KafkaNodePool.
const BrokerIDRange = "[0-99]"

// Installation describes the cluster that the custom resources declare.
type Installation struct {
	Brokers, Controllers, FirstControllerID int
	// The first two ports belong to listeners in the Kafka resource, and the last two to Strimzi's built-in listeners.
	MutualTLSPort, SCRAMPort, ReplicationPort, ControlPlanePort int32
	// Authority signs the brokers' and the users' certificates.
	Authority *pki.Authority
	Password  string
	// UseExample selects Strimzi's example cluster, in which every pod is both a broker and a controller. If it is set,
	// leave the other fields unset, except Brokers, Racks and Authority.
	UseExample bool
	Racks      bool
}

func (i Installation) clusterName() string {
	if i.UseExample {
		return ExampleCluster
	}
	return Cluster
}

// Install creates the CRDs, and the cluster's custom resources and Secrets.
func (o *Operator) Install(ctx context.Context) error {
	if err := crd.Install(ctx, o.Dynamic, kafkaKind, PoolKind, userKind, podSetKind); err != nil {
		return err
	}
	if err := o.createSecret(ctx, o.clusterName()+"-cluster-ca-cert", map[string][]byte{"ca.crt": o.Authority.Cert()}); err != nil {
		return err
	}
	if o.UseExample {
		return o.installExample(ctx)
	}
	listener := func(name string, port int32, authentication string) fields {
		return fields{"name": name, "port": port, "type": "internal", "tls": true, "authentication": fields{"type": authentication}}
	}
	listeners := []fields{listener("mtls", o.MutualTLSPort, "tls"), listener("scram", o.SCRAMPort, "scram-sha-512")}
	_, err := o.clientFor(kafkaKind).Create(ctx, o.newResource(kafkaKind, Cluster, fields{"kafka": fields{"listeners": listeners}}), metav1.CreateOptions{})
	if err == nil {
		err = o.createPool(ctx, brokerPool, "broker", o.Brokers, BrokerIDRange, 2)
	}
	if err == nil && o.Controllers > 0 {
		err = o.createPool(ctx, controllerPool, "controller", o.Controllers, fmt.Sprintf("[%d-%d]", o.FirstControllerID, o.FirstControllerID+9), 1)
	}
	if err != nil {
		return err
	}
	return o.createUsers(ctx)
}

func (o *Operator) createPool(ctx context.Context, name, role string, replicas int, ids string, disks int) error {
	var volumes []fields
	for id := range disks {
		volumes = append(volumes, fields{"id": id, "type": "persistent-claim", "size": "20Gi"})
	}
	antiAffinity := spec.RequiredAntiAffinity(clusterLabels(Cluster).With(poolLabel, name).Selector())
	pool := o.newResource(PoolKind, name, fields{
		"replicas": replicas,
		"roles":    []string{role},
		"storage":  fields{"type": "jbod", "volumes": volumes},
		"template": fields{"pod": fields{"affinity": antiAffinity}},
	})
	pool.SetAnnotations(map[string]string{nextIDsAnnotation: ids})
	_, err := o.clientFor(PoolKind).Create(ctx, pool, metav1.CreateOptions{})
	return err
}

func (o *Operator) createUsers(ctx context.Context) error {
	pair, err := o.Authority.IssueClientCert(CertificateUser)
	if err == nil {
		err = o.createUser(ctx, CertificateUser, "tls", map[string][]byte{"user.crt": pair.Cert, "user.key": pair.Key})
	}
	if err == nil {
		err = o.createUser(ctx, PasswordUser, "scram-sha-512", map[string][]byte{"password": []byte(o.Password)})
	}
	return err
}

func (o *Operator) createUser(ctx context.Context, name, authentication string, credentials map[string][]byte) error {
	users := o.clientFor(userKind)
	user := o.newResource(userKind, name, fields{"authentication": fields{"type": authentication}})
	if _, err := users.Create(ctx, user, metav1.CreateOptions{}); err != nil {
		return err
	}
	if err := o.createSecret(ctx, secretPrefix+name, credentials); err != nil {
		return err
	}
	_, err := users.Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"status":{"secret":%q}}`, secretPrefix+name), metav1.PatchOptions{}, "status")
	return err
}

func (o *Operator) createSecret(ctx context.Context, name string, data map[string][]byte) error {
	_, err := o.Client.CoreV1().Secrets(namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data,
	}, metav1.CreateOptions{})
	return err
}
