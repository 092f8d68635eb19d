PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
# The tests start hundreds of processes, which should not each compile the source to bytecode.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2

.PHONY: demo test test-thorough lint docs wheel-check

demo: $(INSTALLED)
	$(BIN)/popstudy run quickstart --out runs/quickstart --rerun-changed

test: $(INSTALLED)
	$(PYTEST) --dist loadfile

test-thorough: $(INSTALLED)
	$(PYTEST) -m "thorough and not manual"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs site

wheel-check: $(INSTALLED)
	bash .ci/wheel-check $(BIN)/python

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
