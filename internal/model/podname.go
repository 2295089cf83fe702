package model

// GeneratedSuffixLength is the length of the random suffix in a name that the API server generates. Some operators,
// such as Koperator, use generated names, so each new pod of a member has another suffix.
const GeneratedSuffixLength = 5

// IsPod reports whether name is the name of the recorded pod, or of a later pod of the same member.
func IsPod(recorded string, generatedName bool, name string) bool {
	stem := len(recorded) - GeneratedSuffixLength
	return name == recorded || generatedName && len(name) == len(recorded) && name[:stem] == recorded[:stem]
}

// IsPod reports whether the named pod, in the member's namespace, belongs to the member.
func (m Member) IsPod(name string) bool { return IsPod(m.Pod, m.GeneratedName, name) }

// IsPod reports whether the named pod, in the same namespace, is this pod or its replacement.
func (p NodeLocalPod) IsPod(name string) bool { return IsPod(p.Pod, p.GeneratedName, name) }
