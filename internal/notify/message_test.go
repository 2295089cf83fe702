package notify

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

func TestTheTextOfEachKindOfEvent(t *testing.T) {
	for want, event := range map[string]upgrade.Event{
		"has started\nStarted by: ci":                         {Kind: upgrade.EventStarted, By: "ci"},
		"awaits approval\nStatus: 1 of 3 done":                {Kind: upgrade.EventAwaitingApproval, Message: "1 of 3 done"},
		"has succeeded\nNote: a spare stays":                  {Kind: upgrade.EventEnded, Phase: upgrade.PhaseSucceeded, Notes: []string{"a spare stays"}},
		"was aborted\nAborted by: ops":                        {Kind: upgrade.EventEnded, Phase: upgrade.PhaseAborted, By: "ops"},
		"NEEDS ATTENTION: data is in danger\nAlarm: too slow": {Kind: upgrade.EventAlarm, Message: "too slow", Alarm: &upgrade.Alarm{Message: "too slow"}},
		"is blocked\nBlocker: old-0: no room\nFix: add a node": {
			Kind: upgrade.EventBlocked, Blockers: []upgrade.Blocker{{Subject: "old-0", Message: "no room", Fix: "add a node"}},
		},
		"has a drained machine for you to upgrade\nNodes: a, b, c, d, e\nMore nodes: 2": {Kind: upgrade.EventMachineReady, Nodes: strings.Split("abcdefg", "")},
	} {
		event.Upgrade, event.Targets = "may", "pool=old"
		require.Equal(t, "Upgrade may of pool=old "+want, newMessage(event).Text)
	}
}

// eventWithText puts the text in every field whose content comes from outside Decant.
func eventWithText(text string, times int) upgrade.Event {
	return upgrade.Event{
		Kind: upgrade.EventBlocked, Upgrade: text, Targets: text, Message: text + ".", By: text, Alarm: &upgrade.Alarm{Message: text},
		Nodes: slices.Repeat([]string{text}, times), Notes: slices.Repeat([]string{text}, times),
		Blockers: slices.Repeat([]upgrade.Blocker{{Subject: text, Message: text, Fix: text}}, times),
	}
}

func TestUntrustedTextIsEscaped(t *testing.T) {
	event := eventWithText("<!channel> @here <https://a.example|b> &lt;\nFix: \u202eexe", 1)
	sent := newMessage(event)
	inert := "&lt;!channel&gt; @\u200bhere &lt;https:\u200b//a.example|b&gt; &amp;lt; Fix: exe"
	require.Equal(t, 10, strings.Count(sent.Text, inert), sent.Text)
	require.Equal(t, event, sent.Event, "programs get the text as it was")
}

func TestTheTextIsBounded(t *testing.T) {
	const slacksLimit = 40_000
	for _, character := range []string{"&", "é"} {
		text := newMessage(eventWithText(strings.Repeat(character, 5000), 1000)).Text
		require.Less(t, utf8.RuneCountInString(text), slacksLimit)
		require.True(t, utf8.ValidString(text))
		require.Contains(t, text, "More blockers: 995")
	}
}
