package kafka

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/decant/decant/test/lab/process"
	"github.com/decant/decant/test/lab/zookeeper"
)

const loggingConfig = `appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d{HH:mm:ss.SSS} %p %m (%c{1})%n
rootLogger.level=INFO
rootLogger.appenderRef.out.ref=out
logger.config.name=org.apache.kafka.common.config
logger.config.level=WARN
`

// jvm starts Java with Kafka on the class path.
type jvm struct {
	host            Host
	java            string
	jars            []string
	logFlag         string
	metadataVersion string // for formatting disks; empty means Kafka's newest
	warmUpDir       string // the directory that warmUp returned
}

func newJVM(ctx context.Context, host Host, version, metadataVersion string) (j *jvm, err error) {
	j = &jvm{host: host, metadataVersion: metadataVersion}
	if j.java, err = host.Tools.Java(); err != nil {
		return nil, err
	}
	logging := loggingConfig
	j.logFlag = "-Dlog4j2.configurationFile=" + j.path("logging.properties")
	if strings.HasPrefix(version, "3") {
		logging = zookeeper.LoggingConfig
		j.logFlag = "-Dlog4j.configuration=file:" + j.path("logging.properties")
	}
	if j.jars, err = host.Tools.KafkaJars(version); err != nil {
		return nil, err
	}
	if err := os.WriteFile(j.path("logging.properties"), []byte(logging), 0o600); err != nil {
		return nil, err
	}
	hostname, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	// Add the host's own name, because the JVM resolves that name at startup, and the hosts file replaces DNS
	// completely.
	if err := j.addHost(hostname, "127.0.0.1"); err != nil {
		return nil, err
	}
	j.warmUpDir, err = j.warmUp(ctx)
	return j, err
}

// addHost makes a name resolve in every JVM, including those that are already running.
func (j *jvm) addHost(name, ip string) error { return appendHost(j.path("hosts"), name, ip) }

func appendHost(file, name, ip string) error {
	hosts, err := os.OpenFile(file, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer hosts.Close()
	_, err = fmt.Fprintln(hosts, ip, name)
	return err
}

// startServer starts a broker or a controller, which logs to the file NAME.log.
func (j *jvm) startServer(name string, settings properties, flags ...string) (*process.Process, error) {
	file := j.path(name + ".properties")
	if err := settings.write(file); err != nil {
		return nil, err
	}
	return process.Start(j.command(name, slices.Concat(flags, []string{j.archiveFlag(), "kafka.Kafka", file})...))
}

// formatArgs returns the arguments that run `kafka-storage format` on the log directories in a properties file.
func (j *jvm) formatArgs(clusterID, file string) []string {
	args := []string{"kafka.tools.StorageTool", "format", "--cluster-id=" + clusterID, "--config", file}
	if j.metadataVersion != "" {
		args = append(args, "--release-version="+j.metadataVersion)
	}
	return args
}

func (j *jvm) archiveFlag() string {
	return "-XX:SharedArchiveFile=" + filepath.Join(j.warmUpDir, classArchive)
}

func (j *jvm) command(logName string, args ...string) process.Command {
	flags := []string{
		"-Xms160m", "-Xmn80m", "-Xmx384m", "-XX:MetaspaceSize=128m", "-Xss512k",
		"-XX:+UseSerialGC", "-XX:+UseTransparentHugePages", "-XX:-UsePerfData",
		// Most of these JVMs run for under a minute, which is too short for optimized compilation and bytecode
		// verification to pay off.
		"-XX:TieredStopAtLevel=1", "-XX:CompileThresholdScaling=2",
		"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
		"-Djava.io.tmpdir=" + j.host.Dir,
		"-Djava.net.preferIPv4Stack=true",
		"-Djdk.net.hosts.file=" + j.path("hosts"),
		"-Dsun.net.inetaddr.negative.ttl=0",
		j.logFlag,
		"-cp", strings.Join(j.jars, string(os.PathListSeparator)),
	}
	return process.Command{
		Path:    j.java,
		Args:    slices.Concat(flags, args),
		Env:     []string{"LC_ALL=C.UTF-8"},
		LogFile: filepath.Join(j.host.Logs, logName+".log"),
	}
}

func (j *jvm) path(name string) string { return filepath.Join(j.host.Dir, name) }
