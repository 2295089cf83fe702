package controlplane

import (
	"os"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/decant/decant/test/lab/pki"
)

const (
	authorityCert         = "ca.crt"
	serverCert, serverKey = "server.crt", "server.key"
	adminCert, adminKey   = "admin.crt", "admin.key"
)

func (c *ControlPlane) writeCredentials() (err error) {
	if c.Authority, err = pki.NewAuthority("lab kubernetes"); err != nil {
		return err
	}
	server, err := c.Authority.IssueServerCert(c.config.Host)
	if err != nil {
		return err
	}
	admin, err := c.Authority.IssueClientCert("admin", "system:masters")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(c.config.Dir, 0o700); err != nil {
		return err
	}
	for name, content := range map[string][]byte{
		authorityCert: c.Authority.Cert(),
		serverCert:    server.Cert,
		serverKey:     server.Key,
		adminCert:     admin.Cert,
		adminKey:      admin.Key,
	} {
		if err := os.WriteFile(c.path(name), content, 0o600); err != nil {
			return err
		}
	}
	return c.writeKubeconfig(admin)
}

func (c *ControlPlane) writeKubeconfig(admin pki.Pair) (err error) {
	const name = "lab"
	kubeconfig := clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + c.address(apiPort), CertificateAuthorityData: c.Authority.Cert()}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: admin.Cert, ClientKeyData: admin.Key}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
	if err := clientcmd.WriteToFile(kubeconfig, c.config.Kubeconfig); err != nil {
		return err
	}
	if c.RESTConfig, err = clientcmd.NewDefaultClientConfig(kubeconfig, nil).ClientConfig(); err != nil {
		return err
	}
	c.RESTConfig.QPS = -1 // no rate limit, because all the simulated kubelets share this client
	c.Client, err = kubernetes.NewForConfig(c.RESTConfig)
	return err
}
