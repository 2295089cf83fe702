package kafka

// Renumber gives a broker pod another id from its next start on, as a changed id offset in a chart would.
// Kafka starts under it only on a blank disk, and the old id stays registered.
func (c *Cluster) Renumber(pod string, id int) { c.renumbered.Store(pod, id) }
