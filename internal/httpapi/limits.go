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
	maxBodyBytes            = 512 << 10
	maxIdempotencyKeyLength = 255

	callerRate, callerBurst = 20, 60
	// These two count the reviews of tokens that have never been good: from one source, and from all.
	sourceRate, sourceBurst             = 5, 20
	unknownTokenRate, unknownTokenBurst = 25, 100

	maxWait                             = 5 * time.Minute
	maxLongPolls, maxLongPollsPerCaller = 64, 32

	// maxConcurrentPlans bounds the memory of the snapshots that plans hold.
	maxConcurrentPlans = 4
	planTimeout        = time.Minute

	defaultPageSize, maxPageSize = 50, 200

	// cacheSize is the most entries in each cache. The least recently used gives way.
	cacheSize = 4096
)

// rateLimiters keep a rate for each name.
type rateLimiters struct {
	rate   rate.Limit
	burst  int
	mutex  sync.Mutex
	byName *lru.Cache
}

func newRateLimiters(perSecond rate.Limit, burst int) *rateLimiters {
	return &rateLimiters{rate: perSecond, burst: burst, byName: lru.New(cacheSize)}
}

func (b *rateLimiters) allow(name string) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	limiter, found := b.byName.Get(name)
	if !found {
		limiter = rate.NewLimiter(b.rate, b.burst)
		b.byName.Add(name, limiter)
	}
	return limiter.(*rate.Limiter).Allow()
}

// sourceAddress is the peer's address, or with IPv6 its /64, all of which one host may own. It believes no header.
func sourceAddress(r *http.Request) string {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // peers without an address share the zero one
	address := peer.Addr().Unmap()
	if address.Is6() {
		return netip.PrefixFrom(address, 64).Masked().String()
	}
	return address.String()
}

// longPollLimiter count the long-polls that are open.
type longPollLimiter struct {
	mutex    sync.Mutex
	total    int
	byCaller map[string]int
}

func (s *longPollLimiter) acquire(name string) (release func(), err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.total >= maxLongPolls || s.byCaller[name] >= maxLongPollsPerCaller {
		return nil, tooManyRequests("too many calls wait at once: the limit is %d for one caller, and %d in all", maxLongPollsPerCaller, maxLongPolls)
	}
	s.total++
	s.byCaller[name]++
	return func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.total--
		if s.byCaller[name]--; s.byCaller[name] == 0 {
			delete(s.byCaller, name)
		}
	}, nil
}
