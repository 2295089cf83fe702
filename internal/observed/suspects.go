package observed

import (
	"slices"
	"strings"
)

// allRegistered is every member that the cluster knows of, each with the address at which it last ran.
func (c Cluster) allRegistered() []Broker {
	roll := slices.DeleteFunc(slices.Clone(c.Brokers), func(b Broker) bool {
		return slices.ContainsFunc(c.Fenced, func(fenced Broker) bool { return fenced.ID == b.ID })
	})
	roll = append(roll, c.Fenced...)
	slices.SortFunc(roll, func(a, b Broker) int { return int(a.ID) - int(b.ID) })
	return roll
}

// Lists reports whether the cluster still knows of a member, live or not.
func (c Cluster) Lists(id int32) bool {
	return slices.ContainsFunc(c.allRegistered(), func(b Broker) bool { return b.ID == id })
}

// SameHost compares whole names, since a cluster that spans two Kubernetes clusters has two pods of each name.
func SameHost(a, b string) bool {
	return a != "" && strings.EqualFold(strings.TrimSuffix(a, "."), strings.TrimSuffix(b, "."))
}

// AddressTaken reports whether another live member has this one's address.
func (c Cluster) AddressTaken(member Broker) bool {
	return member.Pod != "" && slices.ContainsFunc(c.Brokers, func(b Broker) bool {
		return b.Alive && b.ID != member.ID && SameHost(b.Host, member.Host)
	})
}

// SuspectedGhosts are the members that are down or share an address. Only their pods can tell whether they are ghosts.
func (c Cluster) SuspectedGhosts() []Broker {
	return slices.DeleteFunc(c.allRegistered(), func(b Broker) bool { return b.Alive && !c.AddressTaken(b) })
}
