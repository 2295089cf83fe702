package doctor

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// checkKubernetes checks that the API server answers. It also returns the name under which the server knows Decant.
func (s Setup) checkKubernetes(ctx context.Context) (check Check, user string) {
	check = Check{Name: "kubernetes"}
	if s.KubeErr != nil {
		return check.fail(s.KubeErr.Error(), "Point KUBECONFIG at the cluster, or run `decant doctor` in the worker's pod."), ""
	}
	check.Subject = s.Kube.Host()
	user, err := withTimeout(ctx, func(ctx context.Context) (string, error) {
		if err := s.Kube.Ping(ctx); err != nil {
			return "", err
		}
		return s.userName(ctx), nil
	})
	switch {
	case apierrors.IsUnauthorized(err):
		check = check.fail("the API server rejects the credentials", "Log in again, or renew the token or certificate in KUBECONFIG.")
	case err != nil:
		check = check.fail(err.Error(), "Check that `kubectl get nodes` works from here.")
	case user == "":
		check = check.ok("reached; the API server does not report the user name")
	default:
		check = check.ok("reached as " + user)
	}
	return check, user
}

// userName returns the name under which Kubernetes knows the caller. It returns "" if the API server does not report the
// name, as before version 1.28.
func (s Setup) userName(ctx context.Context) string {
	review, err := s.Kube.API().AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return ""
	}
	return review.Status.UserInfo.Username
}
