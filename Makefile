PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs check-install bench gpu

demo: .venv/.has-tenloom
	$(BIN)/python examples/demo.py

test: .venv/.has-test
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

test-slow: .venv/.has-test
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

# The last line finds the imports that neither ruff nor import-linter can see.
lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	! grep -rnE --include='*.py' '__import__\(|sys\.modules.{1,8}tenloom' src

docs: .venv/.has-docs
	$(BIN)/mkdocs build --strict

check-install:
	$(PYTHON) tools/check_install.py

# OpenVINO's one other dependency is its telemetry.
bench: .venv/.has-bench
	$(BIN)/pip install --quiet --no-deps openvino
	$(BIN)/python benchmarks/run.py

# It installs nothing, so PYTHON must have PyTorch, cuda-bindings, NVRTC and pytest.
gpu:
	$(PYTHON) tools/check_gpu.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.has-tenloom: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	@touch $@

# Each target installs only its own extra, and again when pyproject.toml changes.
.venv/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	$(BIN)/python -m compileall -q src
	@touch $@
