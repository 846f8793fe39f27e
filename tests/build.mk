# Each tests/FOLDER/test_NAME.c is a cmocka program. The other C files of its folder and those of
# tests/support are linked in, with the layers that the folder may use.

LAYERS_common := common
LAYERS_journal := journal common
LAYERS_kernels := kernels common
LAYERS_broker := broker worker journal kernels common
LAYERS_simulator := $(LAYERS_broker)
LAYERS_worker := worker kernels common
LAYERS_fuzz = $(LAYERS_tools)
LAYERS_client := client common
LAYERS_tools := tools client broker worker journal kernels common

TEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/*/test_*.c))
TEST_LIBS := $(call package_libs,cmocka)
test_folder = $(patsubst %/,%,$(dir $(1)))
test_support = $(filter-out tests/$(1)/test_%,$(wildcard tests/$(1)/*.c tests/support/*.c))

.SECONDEXPANSION:
$(TEST_PROGRAMS): $(BUILD)/tests/%: $(BUILD)/obj/tests/%.o \
		$$(call objects_of,$$(call test_support,$$(call test_folder,$$*))) \
		$$(call archives,$$(LAYERS_$$(call test_folder,$$*)))
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) $^ $(KQ_LIBS) $(TEST_LIBS) -o $@

$(BUILD)/tests/worker/test_gauges: private KQ_LDFLAGS += -rdynamic

$(BUILD)/tests/e2e/libfaultydisk.so: $(call objects_of,tests/e2e/disk/faulty_disk.c)
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) -shared $^ -o $@

TEST_PRODUCTS += $(BUILD)/tests/e2e/libfaultydisk.so

include tests/fuzz/build.mk

SANITIZED := $(BUILD)/sanitized

.PHONY: test test-programs run-tests lint-deps lint run-lint format-check python-check
test:
	@$(INSTALL_PACKAGES) $(BUILD_DEPS) $(TEST_DEPS) $(DIST_DEPS)
	@$(MAKE) run-tests

test-programs: $(TEST_PROGRAMS) $(TEST_PRODUCTS)

# The package needs Python 3.11, and its tests are skipped where it was not built.
HAS_NEW_PYTHON := $(shell $(PYTHON) -c 'import sys; print(sys.version_info >= (3, 11))' 2>/dev/null)

run-tests: all test-programs $(if $(filter True,$(HAS_NEW_PYTHON)),python-package)
	@$(MAKE) BUILD=$(SANITIZED) SANITIZE=address,undefined CFLAGS='-O1 -g' test-programs
	@$(PYTHON) tests/run.py $(BUILD) $(TEST_PROGRAMS) $(TEST_PROGRAMS:$(BUILD)/%=$(SANITIZED)/%)

# ThreadSanitizer writes its reports to files, since the tests kill many of their processes.
THREADED := $(abspath $(BUILD))/threaded
MAKE_THREADED = $(MAKE) BUILD=$(THREADED) SANITIZE=thread CFLAGS='-O1 -g'
ANNOTATIONS := tests/threads/annotations.c
ANNOTATED = $(shell sed -n 's/^WRAP.[^,]*, \([a-z_]*\),.*/\1/p' $(ANNOTATIONS))
THREADED_PROGRAMS := $(patsubst %.c,$(THREADED)/%, \
	$(wildcard tests/client/test_*.c) tests/journal/test_digester.c tests/journal/test_deferral.c)
THREADED_SUITES ?= stacked keys roles streams workers monitoring replay bench retention cli_bulk
TSAN_OPTIONS := suppressions=$(CURDIR)/tests/threads/suppressions.txt log_path=$(THREADED)/report

.PHONY: test-threads
test-threads:
	+@$(MAKE_THREADED) $(THREADED)/obj/$(ANNOTATIONS:.c=.o)
	+@$(MAKE_THREADED) LDFLAGS='$(THREADED)/obj/$(ANNOTATIONS:.c=.o) $(ANNOTATED:%=-Wl,--wrap=%)' \
		all $(THREADED_PROGRAMS) $(TEST_PRODUCTS:$(BUILD)/%=$(THREADED)/%)
	@rm -f $(THREADED)/report.*
	@export TSAN_OPTIONS='$(TSAN_OPTIONS)' G_SLICE=always-malloc KERNQ_BIN=$(THREADED)/kernq; \
		for program in $(THREADED_PROGRAMS); do $$program || failed=1; done; \
		$(PYTHON) -m pytest -q $(THREADED_SUITES:%=tests/e2e/test_%.py) || failed=1; \
		! grep -hs . $(THREADED)/report.* && test -z "$$failed"

lint-deps:
	@$(INSTALL_PACKAGES) $(BUILD_DEPS) $(TEST_DEPS) $(DIST_DEPS) $(LINT_DEPS)

lint: lint-deps
	@$(MAKE) run-lint

C_FILES = $(shell find common journal kernels broker worker client tools tests examples \
	-name '*.c' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

# `make tidy/broker/server.c` checks one file.
tidy/%:
	@echo "  TIDY  $*"
	@clang-tidy --quiet $* -- $(KQ_CPPFLAGS) -std=gnu11 2>&1 | (! grep -v ' generated\.$$')

TIDY_FILES := $(filter %.c,$(C_FILES))
ifeq ($(filter %cuda.so,$(BACKENDS)),)
TIDY_FILES := $(filter-out kernels/cuda/%,$(TIDY_FILES))
endif

run-lint: format-check python-check $(TIDY_FILES:%=tidy/%)

format-check:
	@clang-format --dry-run --Werror $(C_FILES)

LINTERS := $(BUILD)/linters/bin
$(LINTERS)/ruff: tests/build.mk
	@echo "  PIP   ruff and mypy, into $(BUILD)/linters"
	@$(PYTHON) -m venv $(BUILD)/linters
	@$(LINTERS)/pip install --quiet ruff==0.17.8 mypy==2.5.0 \
		aiohttp==3.14.5 numpy==2.4.6 types-setuptools==84.2.0.20261229
	@touch $@

python-check: $(LINTERS)/ruff
	@$(LINTERS)/ruff check --quiet client examples tests tools
	@$(LINTERS)/ruff format --quiet --diff client examples tests tools
	@$(LINTERS)/mypy --strict --no-error-summary --cache-dir $(BUILD)/mypy examples/*.py tests/run.py \
		client/python/kernq client/python/setup.py
	@$(LINTERS)/mypy --config-file tools/bench/mypy.ini --cache-dir $(BUILD)/mypy tools/bench
