// Package controlplane runs etcd, kube-apiserver, kube-controller-manager and
// kube-scheduler as ordinary processes.
package controlplane

import (
	"context"
	"net"
	"path/filepath"
	"strings"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/test/lab/pki"
	"github.com/decant/decant/test/lab/process"
	"github.com/decant/decant/test/lab/tools"
)

// These ports differ from the defaults, because a developer's own Kubernetes cluster may have bound the default ports
// on every address.
const etcdPort, etcdPeerPort, apiPort = "12379", "12380", "16443"

// controllers lists the kube-controller-manager controllers that take part in moving pods and volumes between nodes.
var controllers = []string{
	"daemonset-controller",
	"deployment-controller",
	"disruption-controller",
	"garbage-collector-controller",
	"job-controller",
	"namespace-controller",
	"node-lifecycle-controller",
	"persistentvolume-binder-controller",
	"persistentvolume-protection-controller",
	"persistentvolumeclaim-protection-controller",
	"pod-garbage-collector-controller",
	"replicaset-controller",
	"serviceaccount-controller",
	"statefulset-controller",
	"taint-eviction-controller",
	"ttl-after-finished-controller",
}

// Config says where a control plane listens and keeps its files.
type Config struct {
	Tools      tools.Dir
	Host       string
	Dir        string // for keys and etcd's data
	Logs       string
	Kubeconfig string // the file to write
	ManyNodes  bool   // slows node monitoring down, for a lab whose many nodes renew their leases only once a minute
}

// ControlPlane is a running Kubernetes without nodes.
type ControlPlane struct {
	Authority  *pki.Authority
	RESTConfig *rest.Config // has administrator rights
	Client     kubernetes.Interface

	config           Config
	etcd, apiServer  *process.Process
	components       []*process.Process // kube-controller-manager and kube-scheduler
	initialRevisions revisions          // etcd's keys before any controller ran
}

// Start starts a control plane, and returns once the API server is ready. No pod is scheduled until StartScheduler is
// called, so that the caller can choose the nodes of the first pods itself.
func Start(ctx context.Context, config Config) (*ControlPlane, error) {
	c := &ControlPlane{config: config}
	if err := c.start(ctx); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *ControlPlane) start(ctx context.Context) (err error) {
	if err := c.writeCredentials(); err != nil {
		return err
	}
	if err := c.writeAuditPolicy(); err != nil {
		return err
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	if err := c.startAPIServer(ctx); err != nil {
		return err
	}
	if c.initialRevisions, err = c.readRevisions(ctx); err != nil {
		return err
	}
	return c.startControllers()
}

func (c *ControlPlane) startControllers() error {
	period, grace := "1s", "20s"
	if c.config.ManyNodes {
		period, grace = "10s", "4m"
	}
	return c.startComponent("kube-controller-manager",
		"--controllers="+strings.Join(controllers, ","),
		"--node-monitor-period="+period,
		"--node-monitor-grace-period="+grace,
		"--pvclaimbinder-sync-period=1s",
		"--flex-volume-plugin-dir="+c.path("flex-volumes"),
	)
}

// StartScheduler starts kube-scheduler.
func (c *ControlPlane) StartScheduler() error { return c.startComponent("kube-scheduler") }

// RestartAPIServer kills the API server, and returns once a new one is ready.
func (c *ControlPlane) RestartAPIServer(ctx context.Context) error {
	next, err := c.apiServer.Restart()
	if err != nil {
		return err
	}
	c.apiServer = next
	return c.apiServer.Await(ctx, c.checkReady)
}

// Stop kills every process. None of them has state that is worth a graceful stop.
func (c *ControlPlane) Stop() {
	c.stopComponents()
	for _, server := range []*process.Process{c.apiServer, c.etcd} {
		if server != nil {
			server.Kill()
		}
	}
}

func (c *ControlPlane) stopComponents() {
	for _, component := range c.components {
		component.Kill()
	}
	c.components = nil
}

func (c *ControlPlane) startEtcd(ctx context.Context) (err error) {
	clients, peers := "http://"+c.address(etcdPort), "http://"+c.address(etcdPeerPort)
	c.etcd, err = c.startProcess("etcd",
		"--data-dir="+c.path("etcd"),
		"--listen-client-urls="+clients, "--advertise-client-urls="+clients,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers,
		"--heartbeat-interval=20", "--election-timeout=100", // short, because even a lone etcd waits one election timeout before it elects itself
		"--unsafe-no-fsync",
	)
	if err != nil {
		return err
	}
	// Wait until etcd listens, because the API server backs off for a second if its first connection is refused.
	return c.etcd.Await(ctx, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.address(etcdPort))
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (c *ControlPlane) startAPIServer(ctx context.Context) (err error) {
	c.apiServer, err = c.startProcess("kube-apiserver",
		"--etcd-servers=http://"+c.address(etcdPort),
		"--bind-address="+c.config.Host, "--advertise-address="+c.config.Host, "--secure-port="+apiPort,
		"--tls-cert-file="+c.path(serverCert), "--tls-private-key-file="+c.path(serverKey),
		"--client-ca-file="+c.path(authorityCert),
		"--authorization-mode=RBAC",
		"--audit-policy-file="+c.path(auditPolicyFile), "--audit-log-path="+c.RequestLog(),
		"--audit-log-maxsize=100000", // in MB; large enough that the log is never rotated, which would make a reader miss lines
		"--kubelet-certificate-authority="+c.path(authorityCert),
		"--kubelet-client-certificate="+c.path(adminCert), "--kubelet-client-key="+c.path(adminKey),
		"--kubelet-preferred-address-types=InternalIP",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+c.path(serverCert), "--service-account-signing-key-file="+c.path(serverKey),
		"--service-cluster-ip-range="+loopback.ServiceCIDR(c.config.Host),
		"--allow-privileged",              // as most clusters do; the Redpanda chart needs it
		"--endpoint-reconciler-type=none", // Endpoints reject loopback addresses
		"--enable-priority-and-fairness=false",
		"--profiling=false",
	)
	if err != nil {
		return err
	}
	return c.apiServer.Await(ctx, c.checkReady)
}

func (c *ControlPlane) checkReady(ctx context.Context) error {
	// The API server reports itself ready before it has created its own namespaces.
	for _, path := range []string{"/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/kube-node-lease", "/api/v1/namespaces/default"} {
		if err := c.Client.Discovery().RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
	}
	return nil
}

func (c *ControlPlane) startComponent(program string, args ...string) error {
	component, err := c.startProcess(program, append(args,
		"--kubeconfig="+c.config.Kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=2000", "--kube-api-burst=4000",
	)...)
	if err == nil {
		c.components = append(c.components, component)
	}
	return err
}

func (c *ControlPlane) startProcess(program string, args ...string) (*process.Process, error) {
	return process.Start(process.Command{
		Path:    c.config.Tools.Program(program),
		Args:    args,
		Env:     []string{"GOGC=300"}, // trades memory for a quicker start
		LogFile: filepath.Join(c.config.Logs, program+".log"),
	})
}

func (c *ControlPlane) address(port string) string { return net.JoinHostPort(c.config.Host, port) }
func (c *ControlPlane) path(name string) string    { return filepath.Join(c.config.Dir, name) }
