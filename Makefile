TOOLS := $(CURDIR)/.tools
export PATH := $(TOOLS)/conda/bin:$(TOOLS)/bin:$(PATH)
# The linter's cache holds absolute paths, so checkouts cannot share one.
export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache

SYSTEM ?= kafka
FUZZTIME ?= 1m
SEEDS ?= 1-10000
KINDS ?= .
PACKAGES ?= ./...
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
LAB_LACKS := $(shell scripts/lab-lacks)

.PHONY: build dist tools soak-tools check test soak fuzz lint govulncheck demo bench histories clean

build: tools ## builds bin/decant and bin/lab, and links bin/temporal for --local
	go build -o bin/ ./cmd/decant ./test/lab/cmd/lab
	ln -sf ../.tools/conda/bin/temporal bin/temporal

dist: ## builds an archive for each of PLATFORMS, and their checksums; needs only Go
	go run ./scripts/dist $(PLATFORMS)

tools: $(TOOLS)/installed

$(TOOLS)/installed: scripts/install-tools scripts/kafka-pom.xml scripts/kafka-zookeeper-pom.xml
	scripts/install-tools
	touch $@

soak-tools: $(TOOLS)/soak/installed $(TOOLS)/bin/karpenter $(TOOLS)/bin/cluster-api ## installs what only soak needs: other versions of Kafka and Kubernetes, Karpenter and Cluster API

$(TOOLS)/bin/karpenter: $(wildcard test/karpenter/*)
	go build -C test/karpenter -ldflags -s -o $@

$(TOOLS)/bin/cluster-api: $(wildcard test/clusterapi/*)
	cd test/clusterapi && go mod download && go build -ldflags "-s -X main.source=$$(go list -m -f '{{.Dir}}' sigs.k8s.io/cluster-api)" -o $@

$(TOOLS)/soak/installed: scripts/install-soak-tools scripts/kafka-soak-pom.xml | tools
	scripts/install-soak-tools
	touch $@

$(TOOLS)/bin/workflowcheck:
	GOBIN=$(TOOLS)/bin go install go.temporal.io/sdk/contrib/tools/workflowcheck@v0.6.0

check: ## runs go vet, and every test that needs no lab
	go vet -tags soak ./...
	go test $$(go list ./... | grep -v /test/e2e)

# The test target skips go vet, which takes minutes with a cold cache. The lint and check targets run it.
ifeq ($(LAB_LACKS),)
test: tools ## runs every test except the slow ones, which soak runs
	go test -vet=off -timeout 70m $(PACKAGES)
else
test: ## on a machine that cannot run the lab, runs every test that does not need it
	@scripts/test-without-lab $(PACKAGES)
endif

soak: $(if $(LAB_LACKS),,tools soak-tools) ## runs the simulation's seeds in SEEDS, the whole crash matrix, and the slow end-to-end tests
	go test -C test/sim -vet=off -timeout 0 -run TestSeeds -seeds $(SEEDS)
	go test -C test/sim -tags soak -vet=off -timeout 0 -v -run TestEveryHistoryOf250BrokerNodesStaysShort
ifeq ($(LAB_LACKS),)
	for module in test/karpenter test/clusterapi; do (cd $$module && golangci-lint run) || exit; done
	go test -C test/e2e -vet=off -timeout 60m -run TestACrashAtEveryStep -all-crashes -v
	go test -C test/e2e -tags soak -vet=off -timeout 0 -v \
		-run "^($$(sed -n 's/^func \(Test[A-Za-z0-9_]*\)(t .*/\1/p' test/e2e/*_soak_test.go | paste -s -d '|'))$$"
else
	@echo "Left out: the crash matrix and the slow end-to-end tests, for which the machine needs $(LAB_LACKS)."; test "$$CI" != true
endif

# Go fuzzes one target at a time. It saves a failing input in the package's testdata/fuzz, where `make test` replays it.
fuzz: ## runs every fuzz test for FUZZTIME each, with a memory limit
	export GOMEMLIMIT=1GiB; ulimit -v 8388608; grep -roE --include='*_test.go' --exclude-dir=.tools '^func Fuzz[A-Za-z]+' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "$$(dirname $$file)" || exit; \
	done

lint: tools $(TOOLS)/bin/workflowcheck
	go vet -tags soak ./...
	golangci-lint run ./...
	workflowcheck ./workflows/...

# This is not part of lint, because it needs the network, and its result can change without a change to the code.
govulncheck: ## reports the known vulnerabilities that the program can reach
	go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 ./cmd/decant

ifeq ($(LAB_LACKS),)
demo: build
	bin/lab demo --system $(SYSTEM) --decant bin/decant
else
demo:
	go test -C test/sim -vet=off -run '^TestDemo$$' -v
	@echo
	@echo "That run was simulated. For one on real Temporal, Kubernetes and Kafka, the machine needs $(LAB_LACKS)."
endif

bench: build ## measures every row of docs/design/benchmarks.md, or those in ROWS
	go build -o bin/ ./test/bench
	bin/bench -decant bin/decant -json bin/bench.json -rows '$(ROWS)' $(BENCHFLAGS)

histories: tools ## records the kinds of run that match KINDS into test/histories/unreleased
	go test -tags soak -vet=off -count=1 -timeout 70m ./test/e2e -save-histories \
		-run "$$(awk '!/^#/ && $$1 ~ /$(KINDS)/ { printf "%s^%s$$", bar, $$2; bar = "|" }' test/histories/kinds.txt)"

clean:
	rm -rf bin dist $(TOOLS)
