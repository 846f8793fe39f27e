# `make test-models` checks kernq against ONNX's own tests, ONNX Runtime and pretrained models.

$(BUILD)/libbridge.so: $(call objects_of,tests/models/bridge.c) $(call archives,kernels common)
	@echo "  LINK  $@"
	@$(LINK) -shared -Wl,-rpath,'$$ORIGIN' $^ $(KQ_LIBS) -o $@

MODEL_PYTHON ?= $(BUILD)/model-tools/bin/python
MODEL_TEST := KERNQ_BIN=$(abspath $(BUILD))/kernq $(MODEL_PYTHON)

$(BUILD)/model-tools/bin/python: tests/models/requirements.txt
	@echo "  PIP   $<, into $(BUILD)/model-tools"
	@$(PYTHON) -m venv --copies $(BUILD)/model-tools
	@$@ -m pip install --quiet --no-compile --requirement $< || rm $@

.PHONY: test-models ops-page
test-models: all $(BUILD)/libbridge.so $(filter $(BUILD)/%,$(MODEL_PYTHON))
	@if command -v $(MODEL_PYTHON) >/dev/null; then $(MODEL_TEST) -m pytest -q -rfEs tests/models; \
	else echo "  SKIP  tests/models: its Python packages could not be installed"; fi

ops-page: all $(BUILD)/libbridge.so $(filter $(BUILD)/%,$(MODEL_PYTHON))
	@$(MODEL_TEST) tests/models/node_cases.py docs/ops.md
