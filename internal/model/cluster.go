package model

import "fmt"

// ClusterRef names a broker cluster.
type ClusterRef struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	System    string `json:"system"`
	// ID is the id that the cluster itself reports. Once it is set, an answer from any other cluster is an error.
	ID string `json:"id,omitempty"`
}

func (r ClusterRef) String() string { return r.Namespace + "/" + r.Name }

// Is reports whether two references name the same cluster. It ignores ID, which may not be recorded yet.
func (r ClusterRef) Is(other ClusterRef) bool {
	r.ID = other.ID
	return r == other
}

// Voter is a member of the metadata quorum.
type Voter struct {
	ID   int32  `json:"id"`
	Host string `json:"host"`
	// Pod is empty if no pod in the cluster's namespace has the voter's address.
	Pod    string `json:"pod,omitempty"`
	Leader bool   `json:"leader,omitempty"`
	// CaughtUp is true if the voter runs, and has everything that the leader had when Decant began to read the quorum.
	CaughtUp bool `json:"caughtUp,omitempty"`
	// Directory and Listeners are set if the quorum identifies a voter by its disk. A voter on a new disk must then be
	// added to the quorum again.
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
