package plan

// Some operators, such as Koperator, let the API server generate a pod's name. Each new pod of a member then has another random suffix.

// generatedSuffix is the length of that suffix.
const generatedSuffix = 5

// isPod reports whether a name is that of a pinned pod, or of a later pod of the same member.
func isPod(pinned string, generated bool, name string) bool {
	stem := len(pinned) - generatedSuffix
	return name == pinned || generated && len(name) == len(pinned) && name[:stem] == pinned[:stem]
}

// IsPod reports whether the named pod of the member's namespace is the member's.
func (m Member) IsPod(name string) bool { return isPod(m.Pod, m.GeneratedName, name) }

// IsPod reports whether the named pod of the anchor's namespace is the anchor's.
func (a Anchor) IsPod(name string) bool { return isPod(a.Pod, a.GeneratedName, name) }

// Current is the member under the name that its pod has now. The pinned pod comes first, for as long as it exists.
func (o Objects) Current(member Member) Member {
	if !member.GeneratedName || o.Pod(member.Cluster.Namespace, member.Pod) != nil {
		return member
	}
	for i := range o.Pods {
		if pod := &o.Pods[i]; pod.Namespace == member.Cluster.Namespace && member.IsPod(pod.Name) && !Finished(pod) {
			member.Pod = pod.Name
		}
	}
	return member
}

// AllCurrent is Current for each of the members.
func (o Objects) AllCurrent(members []Member) []Member {
	current := make([]Member, len(members))
	for i, member := range members {
		current[i] = o.Current(member)
	}
	return current
}
