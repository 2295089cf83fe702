package cli

import (
	"fmt"
	"path"
	"regexp"
	"slices"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// A large pool often has the same blocker or note for each of its nodes. Texts that differ only in the names of their
// subject and their node are merged. The first text is printed in full, so that its commands can be pasted, and the
// names from the other texts follow it. Texts that differ in any other way, as in a number, are not merged.

// objectName matches a word that could be the name of a Kubernetes object.
var objectName = regexp.MustCompile(`\w(?:[\w.-]*\w)?`)

// mention has the names that a blocker or a note is about. node is empty if the text names no node other than its
// subject.
type mention struct{ subject, node string }

// mask replaces the mention's names with placeholders, wherever they are whole words of the text.
func (m mention) mask(text string) string {
	return objectName.ReplaceAllStringFunc(text, func(word string) string {
		switch word {
		case path.Base(m.subject): // a command names a pod without its namespace
			return "\x00"
		case m.node:
			return "\x01"
		}
		return word
	})
}

// firstNameIn returns the first word of the text that is one of the names, or "".
func firstNameIn(text string, names []string) string {
	name, _ := lists.Find(objectName.FindAllString(text, -1), func(word string) bool { return slices.Contains(names, word) })
	return name
}

// writeBlockers writes each blocker and its fix. It merges similar blockers, and writes a shared fix only once.
func (p *page) writeBlockers(indent string, blockers []upgrade.Blocker, nodes []string) {
	mentionOf := func(b upgrade.Blocker) mention {
		if slices.Contains(nodes, b.Subject) {
			return mention{subject: b.Subject}
		}
		return mention{b.Subject, firstNameIn(b.Message, nodes)}
	}
	merged := groupBy(lists.AppendNew(nil, blockers...), func(b upgrade.Blocker) upgrade.Blocker {
		m := mentionOf(b)
		return upgrade.Blocker{Reason: b.Reason, Message: m.mask(b.Message), Fix: m.mask(b.Fix)}
	})
	for _, sameFix := range groupBy(merged, func(similar []upgrade.Blocker) string { return similar[0].Fix }) {
		for _, similar := range sameFix {
			p.writeLine(indent+"! ", fmt.Sprintf("%s [%s]", similar[0], similar[0].Reason))
			p.writeOtherMentions(indent+"  ", lists.Map(similar[1:], mentionOf))
		}
		switch fix := sameFix[0][0].Fix; {
		case fix == "":
		case len(sameFix) > 1:
			p.writeLine(indent+"  ", fmt.Sprintf("Fix for the %d entries above: %s", len(sameFix), fix))
		default:
			p.writeLine(indent+"  ", "Fix: "+fix)
		}
	}
}

// writeNotes writes the notes under a heading, and merges similar notes. A note has no subject field, so the first pod
// that it names counts as its subject. If it names no pod, the first node counts.
func (p *page) writeNotes(notes, pods, nodes []string) {
	if len(notes) == 0 {
		return
	}
	mentionOf := func(note string) mention {
		if pod := firstNameIn(note, pods); pod != "" {
			return mention{pod, firstNameIn(note, nodes)}
		}
		return mention{subject: firstNameIn(note, nodes)}
	}
	p.writeHeading("Notes:")
	for _, similar := range groupBy(lists.AppendNew(nil, notes...), func(note string) string { return mentionOf(note).mask(note) }) {
		p.writeLine("  - ", similar[0])
		p.writeOtherMentions("    ", lists.Map(similar[1:], mentionOf))
	}
}

func (p *page) writeOtherMentions(indent string, mentions []mention) {
	if len(mentions) == 0 {
		return
	}
	var subjects, nodes []string
	for _, m := range mentions {
		subjects, nodes = lists.AppendNew(subjects, m.subject), lists.AppendNew(nodes, m.node)
	}
	text := fmt.Sprintf("The same applies to %d more: %s", len(mentions), listAll(subjects))
	if nodes[0] != "" { // either every merged text names a node, or none does
		text += " (with " + listAll(nodes) + ")"
	}
	p.writeLine(indent, text)
}
