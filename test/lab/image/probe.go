package image

import (
	"crypto/tls"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// probeResults runs a probe periodically until the process exits. It yields a result only if that result has occurred
// often enough in a row to reach the probe's success or failure threshold. For a nil probe, it yields true once.
func (c *container) probeResults(probe *corev1.Probe) iter.Seq[bool] {
	return func(yield func(passed bool) bool) {
		if probe == nil {
			yield(true)
			return
		}
		var current streak
		for next := c.started.Add(seconds(probe.InitialDelaySeconds)); ; {
			select {
			case <-c.Done():
				return
			case <-time.After(time.Until(next)):
			}
			next = time.Now().Add(seconds(probe.PeriodSeconds))
			current = current.add(c.runProbe(probe))
			if current.reachesThreshold(probe) && !yield(current.passed) {
				return
			}
		}
	}
}

// streak is a probe's latest result, and the number of times in a row that the probe has given that result.
type streak struct {
	passed bool
	length int32
}

func (s streak) add(passed bool) streak {
	if passed != s.passed {
		return streak{passed, 1}
	}
	return streak{passed, s.length + 1}
}

func (s streak) reachesThreshold(probe *corev1.Probe) bool {
	if s.passed {
		return s.length >= probe.SuccessThreshold
	}
	return s.length >= probe.FailureThreshold
}

func (c *container) runProbe(probe *corev1.Probe) bool {
	get := probe.HTTPGet
	port := get.Port.IntVal
	if get.Port.Type == intstr.String {
		i := slices.IndexFunc(c.spec.Ports, func(p corev1.ContainerPort) bool { return p.Name == get.Port.StrVal })
		if i < 0 {
			return false
		}
		port = c.spec.Ports[i].ContainerPort
	}
	url := fmt.Sprintf("%s://%s:%d/%s", strings.ToLower(string(get.Scheme)), c.IP, port, strings.TrimPrefix(get.Path, "/"))
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	for _, header := range get.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	client := http.Client{
		Timeout: seconds(probe.TimeoutSeconds),
		// A real kubelet does not verify the certificate either.
		Transport:     &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode >= http.StatusOK && response.StatusCode < http.StatusBadRequest
}
