PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY ?= 1

.PHONY: demo test test-rules test-gpu docs proofs schemas layout lint types

$(BIN)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q dsl engine
	touch $@

# Lowers Softmax in the real networks that the onnx package ships.
demo: $(BIN)/.installed
	$(BIN)/rewrite "$$($(BIN)/python -c 'import onnx; print(onnx.__path__[0])')/backend/test/data/light" \
		-r lower/softmax -o out/demo

test: demo
	$(BIN)/pytest -q -n auto --ignore tests/exporters --ignore tests/real_backends \
		--ignore tests/rules/test_shipped_rules.py

test-rules: $(BIN)/.installed
	$(BIN)/pytest -q -n auto tests/rules/test_shipped_rules.py

define FIND_GPU
import sys
from onnx_rules.errors import UsageError
from onnx_rules.backends.runtime import Provider

for name in ("cuda", "webgpu"):
    try:
        provider = Provider.open(name)
    except UsageError as error:
        print(f"{name}: {error}", file=sys.stderr)
        continue
    print(f"{name}: {provider.device}", file=sys.stderr)
    if provider.is_gpu:
        print(name)
        sys.exit()
sys.exit("no GPU was found")
endef

# Installs nothing, since the dev extra's onnxruntime would overwrite onnxruntime-gpu.
test-gpu: export FIND_GPU := $(FIND_GPU)
test-gpu:
	provider=$$($(BIN)/python -c "$$FIND_GPU") && \
		$(BIN)/pytest -q --provider "$$provider" tests/rules/test_shipped_rules.py \
			--whole-search simplify,fuse,tune,lower,dynamic,variants

docs: $(BIN)/.installed
	$(BIN)/python docs/generate.py

proofs: $(BIN)/.installed
	$(BIN)/python docs/prove_rules.py
	$(BIN)/python docs/generate.py

schemas: $(BIN)/.installed
	$(BIN)/python -m onnx_rules.dsl.schemas

# mypy and import-linter cannot follow package-dir, so they get the installed layout as links.
layout: $(BIN)/.installed
	mkdir -p build/typed/onnx_rules
	find build/typed/onnx_rules -xtype l -delete
	ln -sf $(CURDIR)/engine/* $(CURDIR)/dsl $(CURDIR)/rules build/typed/onnx_rules/

lint: layout
	PYTHONPATH=build/typed $(BIN)/lint-imports --no-cache
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/rewrite fmt --check rules

types: layout
	MYPYPATH=build/typed $(BIN)/mypy -p onnx_rules
