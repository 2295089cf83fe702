package httpapi

import (
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"
)

// These limits apply to each worker separately, and docs/reference/api.md lists them. Rates are per second.
const (
	maxBodyBytes            = 512 << 10
	maxIdempotencyKeyLength = 255

	callerRate, callerBurst = 20, 60
	// The next two pairs limit how often Decant asks Kubernetes, with a TokenReview, about a token that is not yet
	// known to be valid. The first pair applies to each source IP address, and the second pair to all addresses
	// together.
	sourceRate, sourceBurst             = 5, 20
	unknownTokenRate, unknownTokenBurst = 25, 100

	maxLongPollWait                     = 5 * time.Minute
	maxLongPolls, maxLongPollsPerCaller = 64, 32

	// maxConcurrentPlans limits memory use, since each plan that is being made has its own snapshot of the Kubernetes
	// cluster.
	maxConcurrentPlans = 4
	planTimeout        = time.Minute

	defaultPageSize, maxPageSize = 50, 200

	// cacheSize is the number of entries in each LRU cache.
	cacheSize = 4096
)

// rateLimiters keep a separate rate limiter for each name.
type rateLimiters struct {
	rate   rate.Limit
	burst  int
	mutex  sync.Mutex
	byName *lru.Cache
}

func newRateLimiters(perSecond rate.Limit, burst int) *rateLimiters {
	return &rateLimiters{rate: perSecond, burst: burst, byName: lru.New(cacheSize)}
}

func (r *rateLimiters) allow(name string) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	limiter, found := r.byName.Get(name)
	if !found {
		limiter = rate.NewLimiter(r.rate, r.burst)
		r.byName.Add(name, limiter)
	}
	return limiter.(*rate.Limiter).Allow()
}

// sourceAddress returns the peer's IP address. For IPv6 it returns the /64 network, because one host may own all of
// that network. It ignores forwarding headers, which a caller could forge.
func sourceAddress(r *http.Request) string {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // all peers without an IP address share the zero address
	address := peer.Addr().Unmap()
	if address.Is6() {
		return netip.PrefixFrom(address, 64).Masked().String()
	}
	return address.String()
}

// longPollLimiter limits the number of status calls that wait for a change, for each caller and in total.
type longPollLimiter struct {
	mutex    sync.Mutex
	total    int
	byCaller map[string]int
}

func (l *longPollLimiter) acquire(name string) (release func(), err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.total >= maxLongPolls || l.byCaller[name] >= maxLongPollsPerCaller {
		return nil, tooManyRequests("too many calls wait at once: the limit is %d for one caller, and %d in all", maxLongPollsPerCaller, maxLongPolls)
	}
	l.total++
	l.byCaller[name]++
	return func() {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.total--
		l.byCaller[name]--
		if l.byCaller[name] == 0 {
			delete(l.byCaller, name)
		}
	}, nil
}
