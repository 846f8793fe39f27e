# `make bench` measures kernq beside its peers. BENCH_OPTIONS go to tools/bench/run.py.

PEER_CLIENT := tools/bench/peers/client
PEER_CLIENTS := $(BUILD)/bench/redis-client $(BUILD)/bench/postgres-client
TEST_DEPS += libhiredis-dev libpq-dev
TEST_PRODUCTS += $(PEER_CLIENTS)

$(BUILD)/obj/$(PEER_CLIENT)/%.o tidy/$(PEER_CLIENT)/%: \
	private KQ_CPPFLAGS += $(call package_cflags,hiredis libpq)

$(PEER_CLIENTS): $(BUILD)/bench/%-client: $(BUILD)/obj/$(PEER_CLIENT)/%.o \
		$(call objects_of,$(patsubst %,$(PEER_CLIENT)/%.c,main producer echo)) \
		$(call archives,tools common)
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) $^ $(KQ_LIBS) $(call package_libs,hiredis libpq) -o $@

# Debian 12 and Ubuntu 22.04 have no Valkey. One that is on the PATH is used all the same.
BENCH_DEPS = redis-server postgresql \
	$(shell apt-cache show valkey-server >/dev/null 2>&1 && echo valkey-server)
BENCH_PYTHON ?= $(BUILD)/bench/python/bin/python

# PyTriton is there only for the server that it holds, and its own needs would clash with the rest.
$(BUILD)/bench/python/bin/python: tools/bench/requirements.txt
	@echo "  PIP   $<, into $(BUILD)/bench/python"
	@$(PYTHON) -m venv --copies $(BUILD)/bench/python
	@$@ -m pip install --quiet --no-compile --requirement $<
	@$@ -m pip install --quiet --no-deps nvidia-pytriton==0.7.0 || echo "  SKIP  Triton"
	@touch $@

.PHONY: bench run-bench
bench:
	@$(INSTALL_PACKAGES) $(BUILD_DEPS) $(TEST_DEPS) $(DIST_DEPS) $(BENCH_DEPS)
	@$(MAKE) run-bench

run-bench: all python-package $(PEER_CLIENTS) $(BUILD)/tests/e2e/libfaultydisk.so \
		$(filter $(BUILD)/%,$(BENCH_PYTHON))
	@PYTHONPATH=$(BUILD)/python $(BENCH_PYTHON) tools/bench/run.py --build $(BUILD) $(BENCH_OPTIONS)
