# Everyday commands. Each one first installs what it needs; `make help` lists them.

cache := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weir
venv := $(cache)/venv/bin
build := $(abspath $(or $(CARGO_TARGET_DIR),$(cache)/target))
weir := $(build)/release/weir

# One profile and one set of features everywhere, so that the dependencies are built once.
flags := --release --locked --workspace

runner = mvn -B -q -Dstyle.color=never -f flink/runner/pom.xml "-Dweir.target=$(dir $(weir))runner-$@"

.PHONY: build demo dist test lint bench help setup-build setup-test setup-bench
.NOTPARALLEL:

build: setup-build ## Build weir and its tests, and print where the binary is
	scripts/cargo build $(flags) --all-targets
	@echo "$(weir)"

demo: setup-build ## Build weir and print a leaderboard from real data
	scripts/cargo build $(flags)
	"$(weir)" run examples/leaderboard.flow

dist: setup-build ## Build an archive whose weir runs outside the checkout, and print where it is
	scripts/dist

test: setup-test build ## Run the Rust and Java tests, then the end-to-end tests
	scripts/cargo test $(flags)
	$(runner) test
	WEIR="$(weir)" "$(venv)/pytest" -n 2 tests

lint: setup-test ## Check formatting, lints and types, in Rust, Java and Python
	scripts/cargo fmt --all --check
	scripts/cargo clippy $(flags) --all-targets -- -D warnings
	$(runner) -Plint test-compile checkstyle:check
	"$(venv)/ruff" check
	"$(venv)/ruff" format --check
	"$(venv)/mypy"

# DATA=DIR reads the events from that folder, and WEIR=FILE measures that binary in place of the tuned one.
bench: setup-bench ## Run the benchmarks; QUICK=1 for a trial, ONLY="jobs state" for some sections
	$(if $(WEIR),,scripts/build-tuned)
	"$(venv)/python" -m benches "$(or $(WEIR),$(build)/dist/weir)" $(if $(filter-out 0,$(QUICK)),--quick) \
		$(if $(ONLY),--only $(ONLY)) $(if $(DATA),--data "$(DATA)")

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-6s %s\n", $$1, $$2 }' Makefile

setup-build setup-test setup-bench: setup-%:
	@scripts/setup $*
