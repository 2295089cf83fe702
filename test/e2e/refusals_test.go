package e2e

// Decant retries what it is refused, or does without it. A missing right would so only hang a test, or not show at all.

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

// refusals reads the API server's audit log.
type refusals struct {
	// expected is set while a test is about rights that Decant lacks.
	expected atomic.Bool
	log      *bufio.Reader
	partial  []byte
	// suspects are the rights that were refused, and have not been asked about since.
	suspects map[authorizationv1.ResourceAttributes]bool
}

// auditEvent has the fields of an audit.k8s.io/v1 Event that tell of a refusal.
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

// refused returns the right that Decant has tried in vain, or has asked about and been denied.
func (e auditEvent) refused() (authorizationv1.ResourceAttributes, bool) {
	if asked := e.ResponseObject.Spec.ResourceAttributes; asked != nil {
		// Decant asks this of any namespace in which it happens to see a Pending pod. The chart is meant to grant it only in some.
		optional := asked.Resource == "pods" && asked.Subresource == "" && (asked.Verb == "get" || asked.Verb == "patch") && asked.Namespace != "" && asked.Namespace != lab.Namespace
		var answer authorizationv1.SubjectAccessReviewStatus
		return *asked, !optional && json.Unmarshal(e.ResponseObject.Status, &answer) == nil && !answer.Allowed
	}
	object := e.ObjectRef
	return authorizationv1.ResourceAttributes{
		Verb: e.Verb, Group: object.APIGroup, Resource: object.Resource, Subresource: object.Subresource, Namespace: object.Namespace, Name: object.Name,
	}, e.Annotations["authorization.k8s.io/decision"] == "forbid"
}

// failOnRefusal fails the test, and ends its waits, when the chart's ServiceAccount is refused anything.
func (r *rig) failOnRefusal() {
	log, err := os.Open(r.RequestLog())
	require.NoError(r.t, err)
	r.refusals = &refusals{log: bufio.NewReader(log), suspects: map[authorizationv1.ResourceAttributes]bool{}}
	var endWaits context.CancelCauseFunc
	r.ctx, endWaits = context.WithCancelCause(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for last := false; !last; {
			select {
			case <-r.t.Context().Done():
				last = true
			case <-time.After(tick):
			}
			if err := r.checkRefusals(); err != nil {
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

func (r *rig) checkRefusals() error {
	if err := r.refusals.read(); err != nil || len(r.refusals.suspects) == 0 || r.refusals.expected.Load() {
		return err
	}
	// An API server that is starting refuses everything, so a refusal counts only if a ready one stands by it.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if ready := r.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil; !ready {
		return nil
	}
	for right := range r.refusals.suspects {
		switch allowed, err := r.allowed(ctx, right); {
		case allowed:
			delete(r.refusals.suspects, right)
		case err == nil:
			return fmt.Errorf("the chart does not let Decant %s: see %s/templates/_rules.tpl", describeRight(right), chartDir)
		}
	}
	return nil
}

// read takes in the lines that are new.
func (f *refusals) read() error {
	for {
		line, err := f.log.ReadBytes('\n')
		f.partial = append(f.partial, line...)
		if complete := err == nil; !complete {
			return nil
		}
		var event auditEvent
		if err := json.Unmarshal(f.partial, &event); err != nil {
			return fmt.Errorf("reading the audit log: %w", err)
		}
		f.partial = f.partial[:0]
		if right, refused := event.refused(); refused && event.User.Username == accountUser {
			f.suspects[right] = true
		}
	}
}

func describeRight(right authorizationv1.ResourceAttributes) string {
	resource := strings.TrimSuffix(right.Resource+"."+right.Group, ".")
	text := strings.TrimSuffix(right.Verb+" "+resource+"/"+right.Subresource, "/")
	if right.Namespace != "" {
		text += " in " + right.Namespace
	}
	return text
}
