package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/test/lab/cloud"
)

// The lifecycle states of an instance in an Auto Scaling group.
const (
	InService = "InService"
	Standby   = "Standby"
	Waiting   = "Terminating:Wait"
	Retained  = "Terminating:Retained"
	// Proceeding lasts until the machine is destroyed. The instance then leaves its group.
	Proceeding = "Terminating:Proceed"
)

const azRebalance = "AZRebalance"

// group is an Auto Scaling group.
type group struct {
	name, shortName   string // tests use shortName, which with Options.Managed is the EKS node group's name
	role              string
	zones             []string
	min, desired, max int
	suspended         []string // the suspended scaling processes
	tags              map[string]string
	activities        []*scalingActivity // oldest first
}

type scalingActivity struct {
	description, status string
	started             time.Time
}

type instance struct {
	id, node, dnsName, zone string
	group                   *group
	tags                    map[string]string
	launched                chan struct{} // closed once the lab's cloud has the machine

	lifecycle        string // the lifecycle state, or "" once the instance has left its group
	termination      *scalingActivity
	lifecycleActions map[string]*lifecycleAction // by the name of the hook
	heartbeats       int

	terminated        bool
	terminationReason string
	hiddenReads       int  // how many more times DescribeInstances omits the instance
	expired           bool // terminated so long ago that EC2 no longer lists the instance
}

func (i *instance) providerID() string { return fmt.Sprintf("aws:///%s/%s", i.zone, i.id) }

func (s *Server) ensureGroup(shortName, role string, zones ...string) *group {
	g := s.groups[shortName]
	if g == nil {
		g = &group{name: shortName, shortName: shortName, role: role, max: 10000, tags: map[string]string{}}
		if s.options.Managed {
			g.name = "eks-" + shortName + "-5ec2b1a0"
			g.tags["eks:cluster-name"], g.tags["eks:nodegroup-name"], g.tags["k8s.io/cluster-autoscaler/enabled"] = clusterName, shortName, "true"
		}
		s.groups[shortName] = g
	}
	g.zones = slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.zones, zones))))
	return g
}

func (s *Server) newInstance(g *group, zone string) *instance {
	serial := len(s.instances) + 1
	i := &instance{
		id: fmt.Sprintf("i-0%016x", 0xdeca0000+serial), dnsName: fmt.Sprintf("ip-10-0-%d-%d.%s.compute.internal", serial/256, serial%256, region),
		zone: zone, group: g, lifecycle: InService, launched: make(chan struct{}), tags: map[string]string{"aws:autoscaling:groupName": g.name},
	}
	s.instances = append(s.instances, i)
	return i
}

func (s *Server) instanceByID(id string) *instance {
	return s.newestInstance(func(i *instance) bool { return i.id == id })
}

func (s *Server) instanceByNode(node string) *instance {
	return s.newestInstance(func(i *instance) bool { return i.node == node })
}

func (s *Server) newestInstance(matches func(*instance) bool) *instance {
	for _, i := range slices.Backward(s.instances) {
		if matches(i) {
			return i
		}
	}
	return nil
}

// inService lists a group's InService instances in a zone, or in all zones if zone is "".
func (s *Server) inService(g *group, zone string) []*instance {
	return slices.DeleteFunc(slices.Clone(s.instances), func(i *instance) bool {
		return i.group != g || i.lifecycle != InService || zone != "" && i.zone != zone
	})
}

func (g *group) addActivity(description, status string) *scalingActivity {
	g.activities = append(g.activities, &scalingActivity{description, status, time.Now()})
	return g.activities[len(g.activities)-1]
}

// launchInstance launches an instance, unless a capacity or quota fault is injected.
func (s *Server) launchInstance(g *group, zone string) (*instance, *apiError) {
	if capacityErr := cmp.Or(s.capacityErrors[zone], s.capacityErrors[""]); capacityErr != nil {
		g.addActivity("Launching a new EC2 instance.  Status Reason: "+capacityErr.message, "Failed")
		return nil, capacityErr
	}
	i := s.newInstance(g, zone)
	i.dnsName, s.nextDNSName = cmp.Or(s.nextDNSName, i.dnsName), ""
	i.node, i.hiddenReads = i.dnsName, 1
	if s.options.NameByID {
		i.node = i.id
	}
	g.addActivity("Launching a new EC2 instance: "+i.id, "Successful")
	if s.startFailure != "" {
		i.terminated, i.terminationReason = true, s.startFailure
		close(i.launched)
		return i, nil
	}
	s.runInBackground("launching "+i.node, func(machines Machines) error {
		defer close(i.launched)
		return machines.AddNamed(context.Background(), i.node, zone, g.role)
	}, func() {})
	return i, nil
}

// reconcile does what Auto Scaling does by itself. It brings the group to its desired capacity, and then rebalances the
// zones. To rebalance, it first launches an instance in the emptiest zone, and then terminates an instance in the
// fullest.
func (s *Server) reconcile(g *group) {
	for {
		bySize := func(a, b string) int { return len(s.inService(g, a)) - len(s.inService(g, b)) }
		emptiest, fullest := slices.MinFunc(g.zones, bySize), slices.MaxFunc(g.zones, bySize)
		size := len(s.inService(g, ""))
		uneven := bySize(fullest, emptiest) > 1 && !slices.Contains(g.suspended, azRebalance)
		switch {
		case size > g.desired:
			s.beginTermination(s.inService(g, fullest)[0])
		case size < g.desired || uneven:
			if _, capacityErr := s.launchInstance(g, emptiest); capacityErr != nil {
				return
			}
		default:
			return
		}
	}
}

// beginTermination makes an instance wait at the lifecycle hooks. It destroys the instance straight away if there are
// no hooks, or if EC2 has already terminated the instance.
func (s *Server) beginTermination(i *instance) {
	i.termination = i.group.addActivity("Terminating EC2 instance: "+i.id, "InProgress")
	if len(s.options.Hooks) == 0 || i.terminated {
		s.destroy(i)
		return
	}
	s.beginLifecycleActions(i)
}

// destroy removes an instance's machine in the background, and then takes the instance out of its group.
func (s *Server) destroy(i *instance) {
	i.lifecycle, i.termination.status = Proceeding, "InProgress"
	wasTerminated := i.terminated
	s.runInBackground("terminating "+i.node, func(machines Machines) error {
		<-i.launched
		if wasTerminated || machines.State(i.node, i.providerID()) == cloud.Gone {
			return nil
		}
		return machines.Remove(context.Background(), i.node)
	}, func() {
		i.lifecycle, i.terminated, i.termination.status = "", true, "Successful"
		i.terminationReason = cmp.Or(i.terminationReason, "Client.UserInitiatedShutdown")
	})
}
