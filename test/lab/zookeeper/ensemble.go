// Package zookeeper runs a real Apache ZooKeeper ensemble for the lab. Each member's pod is a JVM.
package zookeeper

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/test/lab/process"
	"github.com/decant/decant/test/lab/statefulset"
	"github.com/decant/decant/test/lab/tools"
)

// The ensemble's name, size and ports. The member in pod zookeeper-i has id i+1.
const (
	Set         = "zookeeper"
	MemberCount = 3
	ClientPort  = 2181

	peerPort, electionPort = 2888, 3888
)

// tuning fits ZooKeeper to a small machine. The admin server is off because the lab's jars lack its web server.
const tuning = `forceSync=no
preAllocSize=1024
admin.enableServer=false
`

const settings = tuning + `tickTime=1000
initLimit=20
syncLimit=10
maxClientCnxns=0
4lw.commands.whitelist=srvr,mntr,ruok
`

// LoggingConfig configures the version of log4j that comes with the ZooKeeper jars.
const LoggingConfig = `log4j.rootLogger=INFO,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d{HH:mm:ss.SSS} %p %m (%c{1})%n
`

// Host describes the real computer that runs the lab, and the ensemble's directories on it.
type Host struct {
	Tools   tools.Dir
	Network *loopback.Network
	Dir     string
	Logs    string
	// DNSRecords returns the Kubernetes cluster's DNS records. Only pods that start through Launch use them.
	DNSRecords func() map[string][]string
}

// Ensemble is one ZooKeeper ensemble. The kubelet starts its members, through StartPod or Launch.
type Ensemble struct {
	host Host
	java string
	jars []string
}

// New prepares an ensemble.
func New(host Host) (e *Ensemble, err error) {
	e = &Ensemble{host: host}
	if e.java, err = host.Tools.Java(); err != nil {
		return nil, err
	}
	if e.jars, err = host.Tools.ZooKeeperJars(); err != nil {
		return nil, err
	}
	hostname, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	// Include the host's own name, because the JVM resolves that name at startup, and the hosts file replaces DNS
	// completely.
	hosts := fmt.Appendln(nil, "127.0.0.1", hostname, "localhost")
	for _, pod := range Pods() {
		hosts = fmt.Appendln(hosts, e.ip(pod), statefulset.PodDNSName(pod))
	}
	if err := os.MkdirAll(host.Dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(e.path("hosts"), hosts, 0o600); err != nil {
		return nil, err
	}
	return e, os.WriteFile(e.path("log4j.properties"), []byte(LoggingConfig), 0o600)
}

// Pods returns the names of the members' pods.
func Pods() (pods []string) {
	for i := range MemberCount {
		pods = append(pods, statefulset.PodName(Set, i))
	}
	return pods
}

// Address returns the address of a member's client port, as reached from the host.
func (e *Ensemble) Address(pod string) string {
	return net.JoinHostPort(e.ip(pod), strconv.Itoa(ClientPort))
}

// Objects returns the ensemble's Kubernetes objects.
func (e *Ensemble) Objects() []runtime.Object {
	return statefulset.Set{
		Name: Set, App: Set, Instance: Set, Replicas: MemberCount, Image: "zookeeper:3.8.4", DataPath: "/data",
		Ports: []corev1.ContainerPort{
			{Name: "client", ContainerPort: ClientPort},
			{Name: "follower", ContainerPort: peerPort},
			{Name: "election", ContainerPort: electionPort},
		},
	}.Objects()
}

// StartPod implements kubelet.Runtime for the members' pods.
func (e *Ensemble) StartPod(_ context.Context, sandbox kubelet.Sandbox) (kubelet.Container, error) {
	name, data := sandbox.Pod.Name, sandbox.Volumes[statefulset.DataVolume]
	_, ordinal, ok := statefulset.ParsePodName(name)
	if !ok || ordinal >= MemberCount || data == "" {
		return nil, fmt.Errorf("pod %s needs an ordinal below %d and a volume named %s", name, MemberCount, statefulset.DataVolume)
	}
	if err := os.WriteFile(filepath.Join(data, "myid"), fmt.Appendln(nil, ordinal+1), 0o600); err != nil {
		return nil, err
	}
	config := fmt.Appendf([]byte(settings), "dataDir=%s\nclientPortAddress=%s\nclientPort=%d\n", data, sandbox.IP, ClientPort)
	for i, pod := range Pods() {
		config = fmt.Appendf(config, "server.%d=%s:%d:%d\n", i+1, statefulset.PodDNSName(pod), peerPort, electionPort)
	}
	if err := os.WriteFile(e.path(name+".cfg"), config, 0o600); err != nil {
		return nil, err
	}
	server, err := process.Start(e.command("-Djdk.net.hosts.file="+e.path("hosts"), e.path(name+".cfg"), filepath.Join(e.host.Logs, name+".log")))
	return member{server, e, name}, err
}

func (e *Ensemble) command(hostsFlag, config, log string) process.Command {
	return process.Command{
		Path: e.java,
		Args: []string{
			"-Xmx96m", "-Xss512k", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
			"-Djava.io.tmpdir=" + e.host.Dir,
			"-Djava.net.preferIPv4Stack=true",
			hostsFlag,
			"-Dlog4j.configuration=file:" + e.path("log4j.properties"),
			"-cp", strings.Join(e.jars, string(os.PathListSeparator)),
			"org.apache.zookeeper.server.quorum.QuorumPeerMain", config,
		},
		Env:     []string{"LC_ALL=C.UTF-8"},
		LogFile: log,
	}
}

// SendCommand sends a four-letter command, such as srvr, to a member and returns the response.
func (e *Ensemble) SendCommand(ctx context.Context, pod, command string) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", e.Address(pod))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.WriteString(conn, command); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

func (e *Ensemble) ip(pod string) string    { return e.host.Network.PodIP(statefulset.Namespace, pod) }
func (e *Ensemble) path(name string) string { return filepath.Join(e.host.Dir, name) }

type member struct {
	*process.Process
	ensemble *Ensemble
	pod      string
}

// Ready sends ruok, like the probes of the common charts. A member passes this probe before it has joined the quorum.
func (m member) Ready(ctx context.Context) bool {
	answer, err := m.ensemble.SendCommand(ctx, m.pod, "ruok")
	return err == nil && answer == "imok"
}
