package starter

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"

	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"

	"github.com/decant/decant/upgrade"
)

// maxPageSize is the largest page of workflows that Temporal returns.
const maxPageSize = 1000

var errBadPageToken = upgrade.BadInput("the page token is invalid; use the nextPageToken of the previous page")

// Page is one page of the list of upgrades.
type Page struct {
	Upgrades []upgrade.Summary `json:"upgrades"`
	// NextPageToken is empty on the last page.
	NextPageToken string `json:"nextPageToken,omitempty"`
}

// List returns up to limit upgrades, dry runs and cleanups. The running ones come first, and then the ended ones,
// newest first. It needs no worker.
func (c *Client) List(ctx context.Context, limit int) ([]upgrade.Summary, error) {
	summaries := []upgrade.Summary{}
	for token := ""; ; {
		page, err := c.ListPage(ctx, min(limit, maxPageSize), token)
		if err != nil {
			return nil, err
		}
		summaries = append(summaries, page.Upgrades...)
		if token = page.NextPageToken; token == "" || len(summaries) >= limit {
			return summaries[:min(limit, len(summaries))], nil
		}
	}
}

// ListPage returns up to size upgrades. An empty token asks for the first page. An invalid token is an InputError.
func (c *Client) ListPage(ctx context.Context, size int, token string) (Page, error) {
	temporalToken, err := decodePageToken(token)
	if err != nil {
		return Page{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	listed, err := c.temporal.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{
		Query:    fmt.Sprintf("WorkflowType IN ('%s', '%s')", upgrade.WorkflowName, upgrade.CleanupWorkflowName),
		PageSize: int32(size), NextPageToken: temporalToken,
	})
	if _, refused := errors.AsType[*serviceerror.InvalidArgument](err); refused && token != "" {
		return Page{}, errBadPageToken
	}
	page := Page{Upgrades: []upgrade.Summary{}, NextPageToken: encodePageToken(listed.GetNextPageToken())}
	noWorker := sync.OnceValue(func() bool { return errors.Is(c.CheckWorker(ctx), ErrNoWorker) })
	for _, info := range listed.GetExecutions() {
		summary := summarize(info)
		summary.NoWorker = !summary.Phase.Ended() && noWorker()
		page.Upgrades = append(page.Upgrades, summary)
	}
	return page, temporalError(err)
}

// encodePageToken adds a checksum to Temporal's page token, because whether Temporal rejects a corrupted token depends
// on its database.
func encodePageToken(token []byte) string {
	if len(token) == 0 {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(token)), token...))
}

func decodePageToken(token string) ([]byte, error) {
	if token == "" {
		return nil, nil
	}
	decoded, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || len(decoded) <= crc32.Size || encodePageToken(decoded[crc32.Size:]) != token {
		return nil, errBadPageToken
	}
	return decoded[crc32.Size:], nil
}

// Summary returns what List shows of one upgrade. It needs no worker.
func (c *Client) Summary(ctx context.Context, id string) (upgrade.Summary, error) {
	info, err := c.describe(ctx, id)
	if err != nil {
		return upgrade.Summary{}, err
	}
	return summarize(info), nil
}

func summarize(info *workflowpb.WorkflowExecutionInfo) upgrade.Summary {
	summary := upgrade.Summary{Phase: upgrade.PhaseRunning}
	if memo := info.GetMemo().GetFields()[upgrade.MemoSummary]; memo != nil {
		_ = converter.GetDefaultDataConverter().FromPayload(memo, &summary) // an unreadable memo is treated like a missing memo
	}
	summary.ID, summary.StartedAt = info.GetExecution().GetWorkflowId(), info.GetStartTime().AsTime()
	if info.GetType().GetName() == upgrade.CleanupWorkflowName {
		summary.Kind = upgrade.KindCleanup
	}
	if !isRunning(info) && !summary.Phase.Ended() {
		summary.Phase = upgrade.PhaseFailed
	}
	return summary
}
