PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
# Only the modules in use are compiled, on their first import. Without that, TensorFlow loads slowly.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint flags-page

demo: .venv/installed
	$(BIN)/python -m tfcomp demo $(DEMO_FLAGS)

test: .venv/installed
	$(BIN)/python -m pytest -q --numprocesses=2 --dist=worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

flags-page: .venv/installed
	printf '# Flags\n\nWhat each command prints for `--helpfull`. `check` and `distil` take the flags of `train`. Settings without a default follow from the data and the machine.\n' > docs/flags.md
	for name in train predict ensemble export report shard records demo; do \
		printf '\n## %s\n\n```text\n%s\n```\n' $$name "$$($(BIN)/python -m tfcomp $$name --helpfull)"; \
	done >> docs/flags.md

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@
