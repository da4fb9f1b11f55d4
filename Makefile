# Everyday commands. Each one first installs what it needs; `make help` lists them.

cache := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weir
venv := $(cache)/venv/bin
weir := $(abspath $(or $(CARGO_TARGET_DIR),$(cache)/target))/release/weir

# One profile and one set of features everywhere, so that the dependencies are built once.
flags := --release --locked --workspace

.PHONY: build demo test lint help setup-build setup-test
.NOTPARALLEL:

build: setup-build ## Build weir and its tests, and print where the binary is
	scripts/cargo build $(flags) --all-targets
	@echo "$(weir)"

demo: setup-build ## Build weir and print a leaderboard from real data
	scripts/cargo build $(flags)
	"$(weir)" run examples/leaderboard.flow

test: setup-test build ## Run the Rust tests, then the end-to-end tests
	scripts/cargo test $(flags)
	WEIR="$(weir)" "$(venv)/pytest" -n 2 tests

lint: setup-test ## Check formatting, lints and types, in Rust and Python
	scripts/cargo fmt --all --check
	scripts/cargo clippy $(flags) --all-targets -- -D warnings
	"$(venv)/ruff" check
	"$(venv)/ruff" format --check
	"$(venv)/mypy"

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-6s %s\n", $$1, $$2 }' Makefile

setup-build setup-test: setup-%:
	@scripts/setup $*
