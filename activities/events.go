package activities

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/upgrade"
)

// eventQuoter adds Kubernetes' Warning Events to the blockers of a wait that is overdue.
type eventQuoter struct {
	a *Activities
	// warnings caches the Events by the blocker's subject, which is a pod or a node. readAt is when the cache was
	// begun.
	warnings map[string]kube.Warnings
	readAt   time.Time
}

func (q *eventQuoter) addEvents(ctx context.Context, reason waitError) waitError {
	if q.a.Clock.Since(q.readAt) >= q.a.shortGracePeriod() {
		q.warnings, q.readAt = map[string]kube.Warnings{}, q.a.Clock.Now()
	}
	reason.blockers = slices.Clone(reason.blockers)
	for i := range reason.blockers {
		blocker := &reason.blockers[i]
		namespace, name := path.Split(blocker.Subject)
		namespace = strings.TrimSuffix(namespace, "/")
		if blocker.Reason != upgrade.ReasonOverdue || len(validation.IsDNS1123Subdomain(name)) > 0 {
			continue
		}
		warnings := q.warningsAbout(ctx, namespace, name)
		if len(warnings.Quotes) == 0 {
			continue
		}
		quote := "Kubernetes says: " + strings.Join(warnings.Quotes, "; ")
		blocker.Message, reason.waitingFor = blocker.Message+". "+quote, reason.waitingFor+". "+quote
		if warnings.CreationFailing { // waiting longer will not help
			blocker.Reason, blocker.Message = upgrade.ReasonAdmission, "its controller cannot create this pod. "+quote
			blocker.Fix = "Fix the problem that Kubernetes reports. The controller keeps retrying, at intervals that grow to 16 minutes."
			reason.gracePeriod = min(reason.gracePeriod, errorGracePeriod)
		}
	}
	return reason
}

// warningsAbout ignores errors, because the blocker makes sense without the Events.
func (q *eventQuoter) warningsAbout(ctx context.Context, namespace, name string) kube.Warnings {
	warnings, read := q.warnings[namespace+"/"+name]
	if !read {
		ctx, cancel := context.WithTimeout(ctx, errorGracePeriod)
		defer cancel()
		warnings, _ = q.a.Kube.WarningsAbout(ctx, namespace, name)
		q.warnings[namespace+"/"+name] = warnings
	}
	return warnings
}
