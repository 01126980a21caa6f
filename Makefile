PYTHON ?= python3
BIN := .venv/bin
TREE := build/tree

.PHONY: install demo test test-slow soak bench deploy docs lint tree clean

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "shardferry needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/shardferry demo $(ARGS)

# Three workers keep two cores busy, since tests spend much of their time waiting for servers.
test: install
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

test-slow: install
	$(BIN)/pytest -m 'slow and not soak' -n 3 --dist worksteal $(ARGS)

soak: install
	$(BIN)/pytest -m soak -n 3 --dist worksteal --timeout 3600 $(ARGS)

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

deploy: install
	$(BIN)/python deploy/local.py $(ARGS)

# Rewrites the parts of docs/reference that are made from the code.
docs: install
	PYTHONPATH=tests $(BIN)/python -m support.reference

lint: install tree
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	cd $(TREE) && ../../$(BIN)/lint-imports --no-cache --config ../../pyproject.toml

# mypy, import-linter and editors cannot follow setuptools' package-dir mapping, so mirror it with links.
tree:
	@rm -rf $(TREE) && mkdir -p $(TREE)/shardferry
	@for path in src/shardferry/* pipelines assets resources; do ln -s "../../../$$path" $(TREE)/shardferry/; done

clean:
	rm -rf .venv build dist *.egg-info
