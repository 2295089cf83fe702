package kubelet

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func (k *Kubelet) logPath(pod *corev1.Pod) string {
	return filepath.Join(k.PodLogDir, fmt.Sprintf("%s_%s_%s.log", pod.Namespace, pod.Name, pod.UID))
}

// containerLogs serves the pod's log, which includes the output from before any restart of its containers. It supports
// only the options tailLines and follow.
func (k *Kubelet) containerLogs(w http.ResponseWriter, r *http.Request, pod *corev1.Pod) {
	log, err := os.Open(k.logPath(pod))
	if err != nil {
		http.Error(w, "the lab's kubelet has no log of this pod; see "+k.PodLogDir, http.StatusBadRequest)
		return
	}
	defer log.Close()
	past, err := io.ReadAll(log)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	if count, err := strconv.Atoi(r.FormValue("tailLines")); err == nil {
		lines := slices.Collect(bytes.Lines(past))
		past = bytes.Join(lines[max(0, len(lines)-count):], nil)
	}
	_, _ = w.Write(past) // fails only if the client has disconnected
	for following := r.FormValue("follow") == "true"; following; {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Context().Done():
			return
		case <-time.After(syncInterval):
		}
		latest, err := k.Cache.pods.Pods(pod.Namespace).Get(pod.Name)
		following = err == nil && latest.UID == pod.UID && !isFinished(latest)
		_, _ = io.Copy(w, log)
	}
}
