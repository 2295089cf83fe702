package kubelet

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// execStreams is the number of streams in an exec without stdin: stdout, stderr, and the error stream that carries the
// exit status.
const execStreams = 3

func (k *Kubelet) exec(w http.ResponseWriter, r *http.Request, pod *corev1.Pod) {
	program, running := k.programs.Load(pod.UID)
	query := r.URL.Query()
	switch {
	case !running:
		http.Error(w, "the lab's kubelet cannot exec in this pod, because the pod runs no real program", http.StatusBadRequest)
		return
	case query.Has(corev1.ExecStdinParam) || query.Has(corev1.ExecTTYParam) || !query.Has(corev1.ExecStdoutParam) || !query.Has(corev1.ExecStderrParam):
		http.Error(w, "the lab's kubelet supports exec only with stdout and stderr, and without stdin or a terminal", http.StatusBadRequest)
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{remotecommand.StreamProtocolV4Name}); err != nil {
		return // Handshake has answered
	}
	incoming := make(chan incomingStream, execStreams)
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, accepted <-chan struct{}) error {
		incoming <- incomingStream{stream, accepted}
		return nil
	})
	if connection == nil {
		return // UpgradeResponse has answered
	}
	defer connection.Close()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		<-connection.CloseChan()
		cancel()
	}()

	streams := map[string]httpstream.Stream{}
	for len(streams) < execStreams {
		select {
		case stream := <-incoming:
			<-stream.accepted
			streams[stream.Headers().Get(corev1.StreamType)] = stream
		case <-ctx.Done():
			return
		}
	}
	code, err := program.(Program).Exec(ctx, query[corev1.ExecCommandParam], streams[corev1.StreamTypeStdout], streams[corev1.StreamTypeStderr])
	_ = json.NewEncoder(streams[corev1.StreamTypeError]).Encode(execStatus(code, err)) // fails only if the client has disconnected
	for _, stream := range streams {
		_ = stream.Close()
	}
	<-ctx.Done() // the client disconnects once it has read everything
}

func execStatus(code int, err error) metav1.Status {
	switch {
	case err != nil:
		return metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
	case code != 0:
		cause := metav1.StatusCause{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(code)}
		return metav1.Status{
			Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason,
			Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{cause}},
		}
	}
	return metav1.Status{Status: metav1.StatusSuccess}
}
