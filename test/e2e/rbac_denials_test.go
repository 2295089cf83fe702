package e2e

// Decant retries a request that is denied, or manages without it. A permission that the chart lacks would therefore
// only make a test hang, or go unnoticed. This file makes it fail the test.

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/decant/decant/test/lab"
)

// denialLog finds Decant's denied requests in the API server's audit log.
type denialLog struct {
	// expected is set while a test deliberately withholds permissions from Decant.
	expected atomic.Bool
	log      *bufio.Reader
	partial  []byte
	// unconfirmed has the permissions that were denied, and that checkDenials has not checked again yet.
	unconfirmed map[authorizationv1.ResourceAttributes]bool
}

// auditEvent has the fields of an audit.k8s.io/v1 Event that describe a denial.
type auditEvent struct {
	User           struct{ Username string }
	Verb           string
	ObjectRef      struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	Annotations    map[string]string
	ResponseObject struct {
		Spec   authorizationv1.SelfSubjectAccessReviewSpec
		Status json.RawMessage
	}
}

// deniedPermission returns the permission that a request needed or an access review asked about, and whether it was
// denied.
func (e auditEvent) deniedPermission() (authorizationv1.ResourceAttributes, bool) {
	if asked := e.ResponseObject.Spec.ResourceAttributes; asked != nil {
		// Decant asks for this permission in any namespace where it sees a Pending pod. The chart deliberately grants
		// it only in some.
		optional := asked.Resource == "pods" && asked.Subresource == "" && (asked.Verb == "get" || asked.Verb == "patch") && asked.Namespace != "" && asked.Namespace != lab.Namespace
		var answer authorizationv1.SubjectAccessReviewStatus
		return *asked, !optional && json.Unmarshal(e.ResponseObject.Status, &answer) == nil && !answer.Allowed
	}
	object := e.ObjectRef
	return authorizationv1.ResourceAttributes{
		Verb: e.Verb, Group: object.APIGroup, Resource: object.Resource, Subresource: object.Subresource, Namespace: object.Namespace, Name: object.Name,
	}, e.Annotations["authorization.k8s.io/decision"] == "forbid"
}

// failOnDenial fails the test, and ends its waits, when the chart's ServiceAccount is denied anything.
func (r *runner) failOnDenial() {
	log, err := os.Open(r.RequestLog())
	require.NoError(r.t, err)
	r.denials = &denialLog{log: bufio.NewReader(log), unconfirmed: map[authorizationv1.ResourceAttributes]bool{}}
	var endWaits context.CancelCauseFunc
	r.ctx, endWaits = context.WithCancelCause(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for last := false; !last; {
			select {
			case <-r.t.Context().Done():
				last = true
			case <-time.After(pollPeriod):
			}
			if err := r.checkDenials(); err != nil {
				r.t.Error(err)
				endWaits(err)
				return
			}
		}
	}()
	r.t.Cleanup(func() {
		<-ended
		endWaits(nil)
		_ = log.Close()
	})
}

func (r *runner) checkDenials() error {
	if err := r.denials.read(); err != nil || len(r.denials.unconfirmed) == 0 || r.denials.expected.Load() {
		return err
	}
	// An API server that is starting denies everything, so a denial counts only if a ready server confirms it.
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	if ready := r.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil; !ready {
		return nil
	}
	for permission := range r.denials.unconfirmed {
		switch allowed, err := r.isAllowed(ctx, permission); {
		case allowed:
			delete(r.denials.unconfirmed, permission)
		case err == nil:
			return fmt.Errorf("the chart does not let Decant %s: see %s/templates/_rules.tpl", describePermission(permission), chartDir)
		}
	}
	return nil
}

// read processes the lines that were added to the log since the last call.
func (d *denialLog) read() error {
	for {
		line, err := d.log.ReadBytes('\n')
		d.partial = append(d.partial, line...)
		if complete := err == nil; !complete {
			return nil
		}
		var event auditEvent
		if err := json.Unmarshal(d.partial, &event); err != nil {
			return fmt.Errorf("reading the audit log: %w", err)
		}
		d.partial = d.partial[:0]
		if permission, denied := event.deniedPermission(); denied && event.User.Username == accountUser {
			d.unconfirmed[permission] = true
		}
	}
}

func describePermission(permission authorizationv1.ResourceAttributes) string {
	resource := strings.TrimSuffix(permission.Resource+"."+permission.Group, ".")
	text := strings.TrimSuffix(permission.Verb+" "+resource+"/"+permission.Subresource, "/")
	if permission.Namespace != "" {
		text += " in " + permission.Namespace
	}
	return text
}
