package image

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// serviceAccountDir is where a pod finds its ServiceAccount's token. Kubernetes clients hard-code this path, so the lab
// cannot redirect it to a directory on the host. The lab gives the process a kubeconfig instead.
const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// serviceAccountToken returns the volume's ServiceAccount token projection if the volume is mounted at
// serviceAccountDir. Otherwise it returns nil.
func serviceAccountToken(mount corev1.VolumeMount, volume corev1.Volume) *corev1.ServiceAccountTokenProjection {
	if mount.MountPath == serviceAccountDir && volume.Projected != nil {
		for _, projection := range volume.Projected.Sources {
			if projection.ServiceAccountToken != nil {
				return projection.ServiceAccountToken
			}
		}
	}
	return nil
}

// writeKubeconfig requests a token that is bound to the pod, and writes a kubeconfig with it. The token is never
// renewed, because the API server extends the default token's lifetime to a year.
func (l launch) writeKubeconfig(ctx context.Context, projection *corev1.ServiceAccountTokenProjection) (file string, err error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: projection.ExpirationSeconds,
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: l.Pod.Name, UID: l.Pod.UID},
	}}
	if projection.Audience != "" {
		request.Spec.Audiences = []string{projection.Audience}
	}
	response, err := l.Client.CoreV1().ServiceAccounts(l.Pod.Namespace).CreateToken(ctx, l.Pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	const name = "pod"
	file = l.root.hostPath(serviceAccountDir + "/kubeconfig")
	return file, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: l.APIServer.Host, CertificateAuthorityData: l.APIServer.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: response.Status.Token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: l.Pod.Namespace}},
		CurrentContext: name,
	}, file)
}
