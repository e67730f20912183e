PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find native bench -name '*.cpp' -o -name '*.h')
BUILD_INPUTS := pyproject.toml $(NATIVE) $(shell find native bench -name CMakeLists.txt)

# Each party process would otherwise compile its source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long lint format docs page bench image image-pins pins ci-pins

demo: .venv/installed
	$(BIN)/covault demo

test: .venv/installed-dev web/node_modules
	npm --prefix web test
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

test-long: .venv/installed-dev web/node_modules
	$(BIN)/pytest -m long --timeout 7200
	COVAULT_EXAMPLES=100 $(BIN)/pytest tests/planner/test_properties.py --timeout 7200
	COVAULT_EXAMPLES=40 $(BIN)/pytest tests/sql/test_joins.py --timeout 7200
	COVAULT_FUZZ=20 $(BIN)/pytest -m '' tests/fuzz tests/service/test_fuzzing.py --timeout 7200
	COVAULT_FUZZ=20 npm --prefix web test -- fuzz

lint: .venv/installed-dev web/node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/mypy
	$(BIN)/lint-imports
	LINTR_ERROR_ON_LINT=true Rscript -e 'lintr::lint_package("r")'
	npm --prefix web run lint
	npm --prefix web run page -- --outDir $(CURDIR)/build/page --logLevel warn
	diff -rq build/page covault/page  # if they differ, run `make page`

format: .venv/installed-dev web/node_modules
	npm --prefix web run format
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE)

# The manual as a site, in build/site. A broken link or a page that mkdocs.yml leaves out is an error.
docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

# The contribution page, from web/page into covault/page. The build is committed, so that pip needs no Node.
page: web/node_modules
	npm --prefix web run page

bench: .venv/installed
	$(BIN)/covault bench

# What a party or a worker boots, in build/image. docs/operate/image.md says what it holds.
image:
	PYTHON=$(PYTHON) image/build build/image

# The image's Debian packages, at today's versions.
image-pins:
	mkdir -p build && image/lock > build/packages.lock
	mv build/packages.lock image/packages.lock

# The exact Python dependencies of the image. It needs uv.
PIN := uv pip compile --quiet --no-header --no-annotate --generate-hashes --python-version 3.11 --python-platform x86_64-manylinux_2_36
pins:
	$(PIN) pyproject.toml --extra party --extra cluster --extra paillier $(addprefix --no-emit-package ,scipy segno pyreadstat narwhals) -o image/requirements.txt
	printf 'scikit-build-core\npybind11\n' | $(PIN) - -o image/build-requirements.txt

# The versions that .ci/run installs. Renew them from a fresh .venv in which the tests pass.
ci-pins: .venv/installed-dev
	$(BIN)/pip freeze --exclude-editable > .ci/pins.txt

web/node_modules: web/package-lock.json
	npm --prefix web ci --ignore-scripts
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[party]'
	touch $@

.venv/installed-dev: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
