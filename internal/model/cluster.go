package model

import "fmt"

// ClusterRef names a broker cluster.
type ClusterRef struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	System    string `json:"system"`
	// ID is the cluster's own id. Once it is set, an answer from any other cluster is an error.
	ID string `json:"id,omitempty"`
}

func (r ClusterRef) String() string { return r.Namespace + "/" + r.Name }

// Is reports whether two references name the same cluster, whether or not its id is pinned.
func (r ClusterRef) Is(other ClusterRef) bool {
	r.ID = other.ID
	return r == other
}

// Voter is a member of the metadata quorum.
type Voter struct {
	ID   int32  `json:"id"`
	Host string `json:"host"`
	// Pod is empty if the voter's address is that of no pod in the cluster's namespace.
	Pod    string `json:"pod,omitempty"`
	Leader bool   `json:"leader,omitempty"`
	// CaughtUp is true if it runs, and holds all that the leader had when the reading began.
	CaughtUp bool `json:"caughtUp,omitempty"`
	// Directory and Listeners are set where the quorum knows a voter by its disk, so that one on a blank disk has to be seated anew.
	Directory string     `json:"directory,omitempty"`
	Listeners []Listener `json:"listeners,omitempty"`
}

func (v Voter) String() string {
	if v.Pod == "" {
		return fmt.Sprintf("voter %d at %s", v.ID, v.Host)
	}
	return fmt.Sprintf("voter %d in pod %s", v.ID, v.Pod)
}

// Listener is an address at which a voter is reached.
type Listener struct {
	Name string `json:"name"`
	Host string `json:"host"`
	Port uint16 `json:"port"`
}
