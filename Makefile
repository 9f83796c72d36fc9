PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint docs bench

demo: .venv/.product
	$(BIN)/gpcontrol distill pendulum -o results/pendulum --name pendulum
	@echo "Open results/pendulum/report.html. The C is beside it."

test: .venv/.test
	$(BIN)/python -m compileall -q src  # Many tests start Python, which may be told to keep no bytecode.
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/mkdocs build --strict
	@echo "Open build/site/index.html."

bench: .venv/.bench build/tinympc
	$(BIN)/python benchmarks/run.py $(TOPICS)

# Only TinyMPC's C++ is used. Its Python side would downgrade SciPy, so it stays out of the environment.
build/tinympc: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ tinympc==0.0.8

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
