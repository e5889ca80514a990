export CGO_ENABLED := 0
# Every target has this flag, so that all share one build cache.
export GOFLAGS += -trimpath
# sudo resets PATH, which usually loses Go.
GO ?= $(or $(shell command -v go),$(wildcard /usr/local/go/bin/go),go)

TAGS := lab,soak,browser,mutants
E2E := ./cmd/nodelab/internal/e2e
OVERLAYS = EVE_ROOTFS=$(abspath $(EVE_ROOTFS)) EVE_AUGUST_ROOTFS=$(abspath $(EVE_AUGUST_ROOTFS))

.PHONY: build portable dist bench test cover mutants race race-library fuzz test-browser lint docs docs-check lab-deps up down e2e conformance vm soak

# Every binary, into bin/.
build:
	$(GO) build -ldflags '-s -w' -o bin/ ./cmd/...

# Fails unless the programs that need no Linux also build for macOS and Windows.
portable:
	for os in darwin windows; do GOOS=$$os $(GO) build ./cmd/nodelab ./cmd/fsmdump ./cmd/mkignition ./cmd/nodemaint || exit; done

# Release archives and their checksums, into dist/.
dist:
	GO=$(GO) .ci/dist

# Needs only Go, and no root.
test:
	$(GO) test $(TEST_FLAGS) ./...

# The same tests, failing if they cover under 85% of a part of the library.
cover: TEST_FLAGS = -coverpkg ./fsm/...,./states/...,./actions/...,./runner,./runner/cli/...,./runner/command,./runner/control,./runner/node,./runner/runnertest -coverprofile cover.out
cover: test
	.ci/cover cover.out 85

# Gives each rule wrong targets, and fails if the tests notice under 95% of them.
mutants:
	$(GO) test -tags mutants -count 1 -timeout 1h -run '^TestMutants$$' -v $(ARGS) ./states/...

# The tests under the race detector, which needs a C compiler.
race:
	CGO_ENABLED=1 $(GO) test -race -timeout 1h $(ARGS) ./...

# The same for the packages that any machine runs on.
race-library:
	CGO_ENABLED=1 $(GO) test -race $(ARGS) ./fsm/... ./runner ./runner/command ./runner/control ./runner/runnertest \
		./actions ./actions/actionstest ./actions/aside ./actions/daemon ./actions/fetch ./actions/files

# Fuzzes each parser in turn. A failing input stays in its package's testdata, as a test case.
# Left alone, Go spends up to a minute on shrinking each new input, and tries no others meanwhile.
FUZZTIME ?= 10m
fuzz:
	git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=' :' read -r file _ name; do \
		$(GO) test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 200x $(ARGS) "./$${file%/*}" || exit; done

# Opens the HTML diagram and nodemaint's page in Chromium.
test-browser:
	$(GO) test -tags browser -run TestBrowser ./fsm/draw ./cmd/nodemaint/internal/controller

# The linter's cache holds findings with their paths, so one shared with another checkout defeats the rules that go by path.
lint: export GOLANGCI_LINT_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nodefsm/lint$(CURDIR)
lint:
	$(GO) vet -tags $(TAGS) ./...
	golangci-lint run --build-tags $(TAGS) ./...

docs:
	$(GO) generate ./...

# Fails if the generated pages in Git's index are stale.
docs-check: docs
	git diff --exit-code -- docs README.md

# The rest need root.

lab-deps:
	@GO=$(GO) cmd/nodelab/install-deps.sh

# For example: make up ARGS='--nodes 3'
up: lab-deps build
	bin/nodelab up $(ARGS)

down: build
	bin/nodelab down

# EVE_ROOTFS=DIR and EVE_AUGUST_ROOTFS=DIR are the overlays for two first boots, and for an upgrade between them.
e2e: lab-deps build
	$(OVERLAYS) $(GO) test -tags lab -count 1 -timeout 25m -v $(ARGS) $(E2E) ./actions/ignition ./actions/cloud/...

# Checks the stand-in for k3s, or with K3S=PATH a real one.
conformance: lab-deps build
	K3S=$(abspath $(K3S)) $(GO) test -tags lab,soak -count 1 -timeout 1h -v -run TestConformance $(ARGS) $(E2E)

# The README's commands on cgroup v2, in QEMU. Needs debootstrap and qemu-system-x86.
vm: export COMMAND ?= make up && bin/nodelab exec node1 -- noderunner status && make down test
vm: lab-deps build
	$(GO) mod download
	GO=$(GO) .ci/vm "$$COMMAND"

# The long form of every test, the simulator's included.
# Its exhaustive sweeps take many hours, so there is no time limit.
soak: lab-deps build
	$(OVERLAYS) $(GO) test -tags lab,soak -count 1 -timeout 0 -p 1 $(ARGS) ./...

# Measures noderunner against a floor. For example: make bench RUNS=9 ARGS='-update docs/performance.md'
RUNS ?= 5
bench: lab-deps build
	$(GO) run -tags lab ./cmd/nodelab/internal/bench -runs $(RUNS) $(ARGS)
