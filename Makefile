# `make` builds build/kernq. The README lists the other targets.

BUILD ?= build
PYTHON ?= /usr/bin/python3
CFLAGS ?= -O2 -g
MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
.DEFAULT_GOAL := all
.SECONDARY:
.DELETE_ON_ERROR:

# Libraries' headers count as system headers, so that warnings are about our code alone.
package_cflags = $(patsubst -I%,-isystem %,$(shell pkg-config --silence-errors --cflags $(1)))
package_libs = $(shell pkg-config --silence-errors --libs $(1))
objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

MSGPACK := $(shell pkg-config --exists msgpack-c && echo msgpack-c || echo msgpack)
PACKAGES := lmdb libzmq $(MSGPACK) glib-2.0 jansson libxxhash libsodium
KQ_CPPFLAGS := -I. -D_GNU_SOURCE $(call package_cflags,$(PACKAGES))
KQ_CFLAGS := -std=gnu11 -fPIC -fvisibility=hidden -pthread -ffp-contract=off \
	-Wall -Wextra -Werror -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
KQ_LDFLAGS := -pthread -Wl,--as-needed
KQ_LIBS := $(call package_libs,$(PACKAGES)) -lm -ldl

ifdef SANITIZE
KQ_CFLAGS += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
KQ_LDFLAGS += -fsanitize=$(SANITIZE)
endif

COMPILE = $(CC) $(KQ_CPPFLAGS) $(CPPFLAGS) $(KQ_CFLAGS) $(CFLAGS)
LINK = $(CC) $(KQ_LDFLAGS) $(LDFLAGS)

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC    $<"
	@$(COMPILE) -MMD -MP -c $< -o $@

$(BUILD)/lib/%.a:
	@mkdir -p $(@D)
	@rm -f $@
	@$(AR) rcs $@ $^

# One archive for each folder; `archives` lists them in link order.
archives = $(patsubst %,$(BUILD)/lib/%.a,$(1))
$(BUILD)/lib/common.a: $(call objects_of,$(wildcard common/*.c))
$(BUILD)/lib/journal.a: $(call objects_of,$(wildcard journal/*.c))
$(BUILD)/lib/broker.a: $(call objects_of,$(wildcard broker/*.c broker/*/*.c))
$(BUILD)/lib/worker.a: $(call objects_of,$(wildcard worker/*.c))
$(BUILD)/lib/client.a: $(call objects_of,$(wildcard client/*.c))

# Each part adds what it builds to PRODUCTS, and what its tests need to TEST_PRODUCTS.
-include kernels/build.mk examples/build.mk tools/build.mk
include tests/build.mk

.PHONY: all clean
all: $(PRODUCTS)

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
