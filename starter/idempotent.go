package starter

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/converter"

	"github.com/decant/decant/upgrade"
)

// memoDigest is the memo field that has a digest of the request. It tells a repeated request from a different request
// with the same id.
const memoDigest = "requestDigest"

// ReusedError means that the id belongs to an upgrade that was started with a different request.
type ReusedError struct{ ID string }

func (e *ReusedError) Error() string {
	return fmt.Sprintf("upgrade %s already exists, and was started with a different request", e.ID)
}

// KeyedID returns the upgrade id for an idempotency key. The id is a hash, so it does not reveal the key.
func KeyedID(key string) string {
	digest := sha256.Sum256([]byte(key))
	return "upgrade-" + hex.EncodeToString(digest[:12])
}

// StartOnce starts an upgrade, unless Temporal already has a workflow with the id, whether running or ended. In that
// case it returns false, together with a ReusedError if that workflow had a different request.
func (c *Client) StartOnce(ctx context.Context, id string, request upgrade.Request) (started bool, err error) {
	if err := request.Validate(); err != nil {
		return false, err
	}
	options := c.options(id, "Upgrade "+request.Targets())
	options.WorkflowIDReusePolicy = enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
	options.Memo[memoDigest] = digestOf(request)
	err = c.start(ctx, options, upgrade.WorkflowName, request)
	if _, taken := errors.AsType[*RunningError](err); !taken {
		return err == nil, err
	}
	same, err := c.Started(ctx, id, request)
	if err == nil && !same {
		err = &ReusedError{ID: id} // the id belongs to a workflow that is not an upgrade
	}
	return false, err
}

// Started reports whether StartOnce has started this request under the id. It returns a ReusedError if the id belongs
// to a different request.
func (c *Client) Started(ctx context.Context, id string, request upgrade.Request) (bool, error) {
	info, err := c.describe(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	var digest string
	memo := info.GetMemo().GetFields()[memoDigest]
	if memo == nil || converter.GetDefaultDataConverter().FromPayload(memo, &digest) != nil || digest != digestOf(request) {
		return false, &ReusedError{ID: id}
	}
	return true, nil
}

// digestOf hashes a request. The digest does not depend on formatting, or on whether the request spells out its
// defaults.
func digestOf(request upgrade.Request) string {
	normal, _ := json.Marshal(request.WithDefaults()) // a Request always marshals
	digest := sha256.Sum256(normal)
	return hex.EncodeToString(digest[:])
}
