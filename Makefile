PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test bench fuzz lint format surface pins

run: .venv/installed ## Start the gateway. ARGS are passed on.
	$(BIN)/swarmgate serve $(ARGS)

demo: .venv/installed
	$(BIN)/swarmgate demo

test: .venv/developing
	$(BIN)/pytest -n 2 $(ARGS)

bench: .venv/developing ## Beside a bare relay and the LiteLLM proxy, which it installs. About ten minutes.
	$(BIN)/python -m benchmarks.overhead --litellm $(ARGS)
	$(BIN)/python -m benchmarks.pr_day_http --litellm --all-loads

fuzz: .venv/developing ## Each of our parsers for a minute, or for SECONDS.
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris
	for target in framing event_stream usage rate_limits prefixes requests agents configs; do \
		$(BIN)/python -m tests.fuzz $$target $(or $(SECONDS),60) || exit 1; done

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

format: .venv/developing
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

surface: .venv/developing ## Add what is new to the public surface, and write the published schemas again.
	$(BIN)/python -m tests.surface.listing
	$(BIN)/swarmgate schema config > docs/config.schema.json
	$(BIN)/swarmgate schema api > docs/openapi.json

pins: $(BIN)/uv ## Write constraints.txt again. ARGS=--upgrade moves to the newest versions.
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --all-extras --group dev --output-file constraints.txt $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable .
	touch $@

.venv/developing: .venv/installed
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --group dev
	touch $@
