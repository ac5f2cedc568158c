PYTHON_VERSION := $(shell cat .python-version)
# Exits with status 0 on the required version of Python only.
VERSION_CHECK := -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$(PYTHON_VERSION)')" 2>/dev/null
PYTHON ?= $(shell for candidate in python$(PYTHON_VERSION) python3 "$$(uv python find $(PYTHON_VERSION) 2>/dev/null)"; \
	do "$$candidate" $(VERSION_CHECK) && echo "$$candidate" && break; done)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint wheel-check

demo: $(VENV)/.base
	mkdir -p demo
	$(BIN)/python -c "from PIL import Image; from skimage import data; Image.fromarray(data.retina()).save('demo/retina.png')"
	$(BIN)/venule segment demo/retina.png -o demo/out
	@echo "The overlay is demo/out/overlay/retina.jpg"

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The wheel alone, in an empty environment and outside the checkout.
wheel-check: $(VENV)/.dev demo
	rm -rf dist
	$(BIN)/python -m build --wheel
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; cd "$$away"; \
	"$(abspath $(BIN))/python" -m venv env; env/bin/pip install --quiet "$(CURDIR)"/dist/*.whl; \
	env/bin/python -c "import importlib.util as u; assert not u.find_spec('torch')"; \
	env/bin/venule measure "$(CURDIR)/demo/retina.png" -o out; env/bin/venule report out; \
	env/bin/python "$(CURDIR)/examples/cohort.py"; test $$(cat "$(CURDIR)"/dist/*.whl | wc -c) -lt 40000000; \
	cmp out/vessels/retina.png "$(CURDIR)/demo/out/vessels/retina.png"

$(BIN)/pip:
	@"$(PYTHON)" $(VERSION_CHECK) || { \
	echo "Venule needs Python $(PYTHON_VERSION), which was not found. Install it from https://www.python.org/downloads/"; \
	echo "or with 'uv python install $(PYTHON_VERSION)', or give its location: make PYTHON=/path/to/python$(PYTHON_VERSION)"; \
	exit 1; } >&2
	"$(PYTHON)" -m venv $(VENV)

$(VENV)/.base: pyproject.toml .python-version | $(BIN)/pip
	@$(BIN)/python $(VERSION_CHECK) || { \
	echo "$(VENV) does not use Python $(PYTHON_VERSION): delete it and run make again."; exit 1; } >&2
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install --quiet --editable ".[train,cluster,dev]"
	touch $@
