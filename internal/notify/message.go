package notify

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/decant/decant/upgrade"
)

const (
	maxListedItems = 5
	maxNameRunes   = 100
	maxLineRunes   = 400
)

// message is the body of a notification. Event is for programs. The other fields are for Slack, and turn off its
// formatting, links and previews.
type message struct {
	Text        string        `json:"text"`
	Markup      bool          `json:"mrkdwn"`
	Parse       string        `json:"parse"`
	UnfurlLinks bool          `json:"unfurl_links"`
	UnfurlMedia bool          `json:"unfurl_media"`
	Event       upgrade.Event `json:"event"`
}

func newMessage(event upgrade.Event) message {
	return message{Text: markupEscaper.Replace(strings.Join(messageLines(event), "\n")), Parse: "none", Event: event}
}

// markupEscaper escapes Slack's three control characters. It also breaks up mentions and URLs with a zero-width space,
// because some chat services accept Slack's format but ignore the fields that turn formatting off.
var markupEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b", "://", ":\u200b//")

func messageLines(event upgrade.Event) []string {
	id, targets := toShortLine(event.Upgrade, maxNameRunes), toShortLine(event.Targets, maxNameRunes)
	lines := []string{fmt.Sprintf("Upgrade %s of %s %s", id, targets, headline(event))}
	add := func(label, text string) {
		if text != "" {
			lines = append(lines, label+": "+toShortLine(text, maxLineRunes))
		}
	}
	if event.Alarm != nil {
		add("Alarm", event.Alarm.Message)
	}
	if event.Alarm == nil || event.Alarm.Message != event.Message {
		add("Status", event.Message)
	}
	add("Nodes", strings.Join(firstItems(event.Nodes), ", "))
	add("More nodes", omittedCount(event.Nodes))
	for _, blocker := range firstItems(event.Blockers) {
		add("Blocker", blocker.String())
		add("Fix", blocker.Fix)
	}
	add("More blockers", omittedCount(event.Blockers))
	for _, note := range firstItems(event.Notes) {
		add("Note", note)
	}
	add("More notes", omittedCount(event.Notes))
	if event.Kind == upgrade.EventEnded && event.Phase == upgrade.PhaseAborted {
		add("Aborted by", event.By)
	} else {
		add("Started by", event.By)
	}
	return lines
}

func headline(event upgrade.Event) string {
	switch {
	case event.Kind == upgrade.EventStarted:
		return "has started"
	case event.Kind == upgrade.EventBlocked:
		return "is blocked"
	case event.Kind == upgrade.EventAwaitingApproval:
		return "awaits approval"
	case event.Kind == upgrade.EventMachineReady:
		return "has a drained machine for you to upgrade"
	case event.Kind == upgrade.EventAlarm:
		return "NEEDS ATTENTION: data is in danger"
	case event.Phase == upgrade.PhaseAborted:
		return "was aborted"
	default:
		return "has " + string(event.Phase)
	}
}

func firstItems[T any](items []T) []T { return items[:min(len(items), maxListedItems)] }

// omittedCount returns the number of items that firstItems leaves out, or "" if there are none.
func omittedCount[T any](items []T) string {
	if len(items) <= maxListedItems {
		return ""
	}
	return fmt.Sprint(len(items) - maxListedItems)
}

// toShortLine turns untrusted text into one short line of printable characters. The text can then neither add a fake
// line to the message, nor reverse the writing direction with Unicode control characters.
func toShortLine(text string, maxRunes int) string {
	runes := []rune(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " "))
	if len(runes) > maxRunes {
		return string(runes[:maxRunes-1]) + "…"
	}
	return string(runes)
}
