PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs agents bench soak fuzz

demo: .venv/product
	@$(BIN)/prefixkeep demo

test: .venv/tools
	$(BIN)/pytest -n auto

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/tools
	$(BIN)/python docs/generate.py

agents: .venv/tools
	rm -rf build/agents
	$(BIN)/pytest agents
	$(BIN)/python agents/page.py

bench: .venv/tools
	$(BIN)/python bench/speed.py

soak: .venv/tools
	$(BIN)/python bench/soak.py

fuzz: .venv/tools
	FUZZ_EXAMPLES=20000 $(BIN)/pytest -n auto tests/test_fuzz.py

.venv/product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/tools: .venv/product
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
