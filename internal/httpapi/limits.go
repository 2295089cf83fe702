package httpapi

import (
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"
)

// The limits of one worker. docs/api.md states them. Rates are per second.
const (
	largestBody = 512 << 10
	longestKey  = 255

	callerRate, callerBurst = 20, 60
	// These two count the reviews of tokens that have never been good: from one source, and from all.
	sourceRate, sourceBurst     = 5, 20
	strangerRate, strangerBurst = 25, 100

	longestWait               = 5 * time.Minute
	mostPolls, mostPollsOfOne = 64, 32

	// mostPlans bounds the memory of the snapshots that plans hold.
	mostPlans   = 4
	planTimeout = time.Minute

	defaultPage, largestPage = 50, 200

	// remembered is the most entries in each cache. The least recently used gives way.
	remembered = 4096
)

// buckets keep a rate for each name.
type buckets struct {
	rate   rate.Limit
	burst  int
	mutex  sync.Mutex
	byName *lru.Cache
}

func newBuckets(perSecond rate.Limit, burst int) *buckets {
	return &buckets{rate: perSecond, burst: burst, byName: lru.New(remembered)}
}

func (b *buckets) allow(name string) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	bucket, found := b.byName.Get(name)
	if !found {
		bucket = rate.NewLimiter(b.rate, b.burst)
		b.byName.Add(name, bucket)
	}
	return bucket.(*rate.Limiter).Allow()
}

// sourceOf is the peer's address, or with IPv6 its /64, all of which one host may own. It believes no header.
func sourceOf(r *http.Request) string {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // peers without an address share the zero one
	address := peer.Addr().Unmap()
	if address.Is6() {
		return netip.PrefixFrom(address, 64).Masked().String()
	}
	return address.String()
}

// seats count the long-polls that are open.
type seats struct {
	mutex sync.Mutex
	all   int
	taken map[string]int
}

func (s *seats) take(name string) (leave func(), err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.all >= mostPolls || s.taken[name] >= mostPollsOfOne {
		return nil, tooMany("too many calls wait at once: the limit is %d for one caller, and %d in all", mostPollsOfOne, mostPolls)
	}
	s.all++
	s.taken[name]++
	return func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.all--
		if s.taken[name]--; s.taken[name] == 0 {
			delete(s.taken, name)
		}
	}, nil
}
