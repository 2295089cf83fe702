package cli

import (
	"fmt"
	"path"
	"regexp"
	"slices"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// An upgrade of many nodes often has the same blocker or note for each node. This file merges texts that differ only in
// the name of their subject and the name of their node. The first text is printed in full, so that its commands can be
// pasted, and the names from the other texts follow it. Any other difference, such as a different number, keeps two
// texts separate.

// objectName matches a word that could be the name of a Kubernetes object.
var objectName = regexp.MustCompile(`\w(?:[\w.-]*\w)?`)

// subjectAndNode contains the two names that may differ between merged texts: the object that a blocker or a note is
// about, and the node that its text names. node is empty if the subject is itself a node, or if the text names no node.
type subjectAndNode struct{ subject, node string }

// mask replaces the subject's name and the node's name with placeholders, wherever they are whole words of the text.
// Two texts are similar, and are merged, if they are equal after masking.
func (names subjectAndNode) mask(text string) string {
	return objectName.ReplaceAllStringFunc(text, func(word string) string {
		switch word {
		case path.Base(names.subject): // the subject may be namespace/name, but a command in the text has only the name
			return "\x00"
		case names.node:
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
	namesOf := func(b upgrade.Blocker) subjectAndNode {
		if slices.Contains(nodes, b.Subject) {
			return subjectAndNode{subject: b.Subject}
		}
		return subjectAndNode{b.Subject, firstNameIn(b.Message, nodes)}
	}
	merged := groupBy(lists.AppendNew(nil, blockers...), func(b upgrade.Blocker) upgrade.Blocker {
		names := namesOf(b)
		return upgrade.Blocker{Reason: b.Reason, Message: names.mask(b.Message), Fix: names.mask(b.Fix)}
	})
	for _, sameFix := range groupBy(merged, func(similar []upgrade.Blocker) string { return similar[0].Fix }) {
		for _, similar := range sameFix {
			p.writeLine(indent+"! ", fmt.Sprintf("%s [%s]", similar[0], similar[0].Reason))
			p.writeOtherSubjects(indent+"  ", lists.Map(similar[1:], namesOf))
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

// writeNotes writes the notes under a heading, and merges similar notes. Unlike a blocker, a note has no subject field.
// Its subject is taken to be the first pod that it names, or the first node if it names no pod.
func (p *page) writeNotes(notes, pods, nodes []string) {
	if len(notes) == 0 {
		return
	}
	namesOf := func(note string) subjectAndNode {
		if pod := firstNameIn(note, pods); pod != "" {
			return subjectAndNode{pod, firstNameIn(note, nodes)}
		}
		return subjectAndNode{subject: firstNameIn(note, nodes)}
	}
	p.writeHeading("Notes:")
	for _, similar := range groupBy(lists.AppendNew(nil, notes...), func(note string) string { return namesOf(note).mask(note) }) {
		p.writeLine("  - ", similar[0])
		p.writeOtherSubjects("    ", lists.Map(similar[1:], namesOf))
	}
}

func (p *page) writeOtherSubjects(indent string, others []subjectAndNode) {
	if len(others) == 0 {
		return
	}
	var subjects, nodes []string
	for _, names := range others {
		subjects, nodes = lists.AppendNew(subjects, names.subject), lists.AppendNew(nodes, names.node)
	}
	text := fmt.Sprintf("The same applies to %d more: %s", len(others), listAll(subjects))
	if nodes[0] != "" { // either every merged text names a node, or none does
		text += " (with " + listAll(nodes) + ")"
	}
	p.writeLine(indent, text)
}
