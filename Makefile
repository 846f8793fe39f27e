# `make` builds build/kernq. The README lists the other targets.

BUILD ?= build
PREFIX ?= /usr/local
PYTHON ?= /usr/bin/python3
CFLAGS ?= -O2 -g
MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
# Several goals run in turn, since many start a second make that writes the same files.
ifneq ($(word 2,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif
endif
.DEFAULT_GOAL := all
.SECONDARY:
.DELETE_ON_ERROR:

# Libraries' headers count as system headers, so that warnings are about our code alone.
package_cflags = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(1) 2>/dev/null))
package_libs = $(shell pkg-config --libs $(1) 2>/dev/null)
objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

MSGPACK := $(shell pkg-config --exists msgpack-c 2>/dev/null && echo msgpack-c || echo msgpack)
PACKAGES := lmdb libzmq $(MSGPACK) glib-2.0 jansson libxxhash libsodium \
	libevent_core libevent_extra ncursesw sndfile libprotobuf-c libturbojpeg libpng
KQ_CPPFLAGS := -I. -D_GNU_SOURCE $(call package_cflags,$(PACKAGES))
KQ_CFLAGS := -std=gnu11 -fPIC -fvisibility=hidden -pthread -ffp-contract=off \
	-Wall -Wextra -Werror -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wno-missing-field-initializers
KQ_LDFLAGS := -pthread -Wl,--as-needed
LMDB := $(shell pkg-config --variable=libdir lmdb 2>/dev/null)/liblmdb.a
LMDB_OBJECTS := $(BUILD)/obj/lmdb/mdb.o $(BUILD)/obj/lmdb/midl.o
KQ_LIBS := $(filter-out -llmdb,$(call package_libs,$(PACKAGES))) -laio -lm -ldl

ifdef SANITIZE
KQ_CFLAGS += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
KQ_LDFLAGS += -fsanitize=$(SANITIZE)
endif

if_supported = $(shell $(CC) -Werror $(1) -E -x c /dev/null >/dev/null 2>&1 && echo $(1))

# GCC on x86 clears structs with `rep stos`, whose start-up costs the broker a seventh of its time.
TUNING := $(call if_supported,-mstringop-strategy=libcall)

COMPILE = $(CC) $(KQ_CPPFLAGS) $(CPPFLAGS) $(KQ_CFLAGS) $(TUNING) $(CFLAGS)
LINK = $(CC) $(KQ_LDFLAGS) $(LDFLAGS)

# Debian's and Ubuntu's names.
BUILD_DEPS := gcc libc6-dev pkg-config liblmdb-dev libzmq3-dev libmsgpack-dev libglib2.0-dev \
	libjansson-dev libxxhash-dev libsodium-dev libopenblas-serial-dev libkissfft-dev python3 \
	libevent-dev libncurses-dev libsndfile1-dev libprotobuf-c-dev protobuf-c-compiler \
	libturbojpeg0-dev libpng-dev libaio-dev
TEST_DEPS := libcmocka-dev python3-pytest python3-zmq python3-msgpack python3-numpy tmux \
	iproute2 nftables python3-aiohttp python3-venv
DIST_DEPS := patchelf python3-dev python3-pip python3-setuptools python3-wheel
LINT_DEPS := clang-format clang-tidy python3-venv
INSTALL_PACKAGES := tools/scripts/install-packages

.PHONY: libraries
libraries:
	@pkg-config --print-errors --exists $(PACKAGES) openblas kissfft-float && test -f $(LMDB) && \
		$(CC) -E -include libaio.h -x c /dev/null >/dev/null || \
		{ echo 'Libraries are missing: `make deps` installs them.'; exit 1; }

$(BUILD)/obj/%.o: %.c | libraries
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
$(BUILD)/lib/journal.a: $(call objects_of,$(wildcard journal/*.c)) $(LMDB_OBJECTS)
$(BUILD)/lib/broker.a: $(call objects_of,$(wildcard broker/*.c broker/*/*.c))
$(BUILD)/lib/worker.a: $(call objects_of,$(wildcard worker/*.c))
CLIENT_OBJECTS := $(call objects_of,$(wildcard client/*.c))
$(BUILD)/lib/client.a: $(CLIENT_OBJECTS)

# The system's LMDB, with its writes turned to journal/deferral.c. That file defines only the first
# two of these, so an LMDB that calls another fails to link. Code for link-time optimization is
# dropped, as it would make the old calls.
LMDB_WRITES := writev pwrite pwrite64 pwritev pwritev64
$(LMDB_OBJECTS): $(wildcard $(LMDB)) Makefile | libraries
	@mkdir -p $(@D)
	@$(AR) p $(LMDB) $(@F) >$@
	@objcopy --remove-section '.gnu.*lto_*' \
		$(foreach name,$(LMDB_WRITES),--redefine-sym $(name)=kq_lmdb_$(name)) $@

# The soname's number rises with each release that breaks the ABI.
VERSION := $(shell sed -n 's/^.define KERNQ_VERSION "\(.*\)"/\1/p' client/kernq.h)
SONAME := libkernq.so.0
LIBRARY_FILE := libkernq.so.$(VERSION)

$(BUILD)/libkernq.so: $(CLIENT_OBJECTS) $(call archives,common) client/kernq.map
	@echo "  LINK  $@"
	@$(LINK) -shared -Wl,-soname,$(SONAME),--version-script,client/kernq.map,--no-undefined \
		$(filter %.o %.a,$^) $(KQ_LIBS) -o $@
	@ln -sf libkernq.so $(BUILD)/$(SONAME)

PRODUCTS := $(BUILD)/libkernq.so

# Each part adds what it builds to PRODUCTS, and what its tests need to TEST_PRODUCTS.
include kernels/build.mk examples/build.mk tools/build.mk tools/bench/build.mk \
	tools/install.mk client/python/build.mk tests/build.mk tests/models/build.mk

.PHONY: all deps demo clean
all: $(PRODUCTS)

deps:
	@$(INSTALL_PACKAGES) $(BUILD_DEPS) $(TEST_DEPS) $(DIST_DEPS)

# A target that installs packages builds in a second make, since this one has asked pkg-config.
demo:
	@$(INSTALL_PACKAGES) $(BUILD_DEPS)
	@$(MAKE) all
	@$(PYTHON) examples/demo.py $(BUILD)/kernq $(BUILD)/examples

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
