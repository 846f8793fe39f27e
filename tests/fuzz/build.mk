# `make fuzz` runs each target of tests/fuzz under libFuzzer, ASan and UBSan; `make fuzz-wire` one.

FUZZ_SECONDS ?= 300
FUZZ_BUILD := $(BUILD)/fuzz
FUZZ_TARGETS := $(addprefix fuzz-,wire journal pipeline npy safetensors bundle onnx)

$(BUILD)/fuzzer: $(call objects_of,tests/fuzz/libfuzzer/driver.c $(call test_support,fuzz)) \
		$(call archives,$(LAYERS_fuzz))
	@echo "  LINK  $@"
	@$(LINK) -fsanitize=fuzzer $^ $(KQ_LIBS) $(TEST_LIBS) -o $@

.PHONY: fuzz fuzzer $(FUZZ_TARGETS)
fuzz: $(FUZZ_TARGETS)

fuzzer:
	@$(INSTALL_PACKAGES) $(BUILD_DEPS) $(TEST_DEPS) clang libclang-rt-dev
	@$(MAKE) BUILD=$(FUZZ_BUILD) CC=clang SANITIZE=address,undefined \
		CFLAGS='-O1 -g -fsanitize=fuzzer-no-link -D__SANITIZE_ADDRESS__ -Wno-error' $(FUZZ_BUILD)/fuzzer

$(FUZZ_TARGETS): fuzz-%: fuzzer
	@mkdir -p $(FUZZ_BUILD)/$*
	KERNQ_FUZZ=$* KERNQ_FUZZ_CORPUS=$(FUZZ_BUILD)/$* G_SLICE=always-malloc $(FUZZ_BUILD)/fuzzer \
		-max_total_time=$(FUZZ_SECONDS) -timeout=20 -verbosity=0 -print_funcs=0 -print_final_stats=1 \
		-artifact_prefix=$(FUZZ_BUILD)/$*- $(FUZZ_BUILD)/$*

$(call objects_of,tests/fuzz/onnx.c) tidy/tests/fuzz/onnx.c: $(ONNX_SCHEMA).h
