# Each tests/FOLDER/test_NAME.c is a cmocka program. The other C files of its folder and those of
# tests/support are linked in, with the layers that the folder may use.

LAYERS_common := common
LAYERS_journal := journal common
LAYERS_kernels := kernels common
LAYERS_broker := broker worker journal kernels common
LAYERS_worker := worker kernels common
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

C_FILES = $(shell find common journal kernels broker worker client tools tests examples \
	-name '*.c' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

# `make tidy/broker/server.c` checks one file.
tidy/%:
	@echo "  TIDY  $*"
	@clang-tidy --quiet $* -- $(KQ_CPPFLAGS) -std=gnu11 2>&1 | (! grep -v ' generated\.$$')
