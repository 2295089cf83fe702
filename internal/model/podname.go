package model

// Some operators, such as Koperator, let the API server generate a pod's name. Each new pod of a member then has another random suffix.

// GeneratedSuffixLength is the length of that suffix.
const GeneratedSuffixLength = 5

// IsPod reports whether a name is that of a pinned pod, or of a later pod of the same member.
func IsPod(pinned string, generated bool, name string) bool {
	stem := len(pinned) - GeneratedSuffixLength
	return name == pinned || generated && len(name) == len(pinned) && name[:stem] == pinned[:stem]
}

// IsPod reports whether the named pod of the member's namespace is the member's.
func (m Member) IsPod(name string) bool { return IsPod(m.Pod, m.GeneratedName, name) }

// IsPod reports whether the named pod of the anchor's namespace is the anchor's.
func (a NodeLocalPod) IsPod(name string) bool { return IsPod(a.Pod, a.GeneratedName, name) }
