# `make install`, and the tree with its own libraries that `make dist` and `make wheel` pack.

DEPLOY_FILES := $(shell find tools/deploy -type f)
EXAMPLE_PROGRAMS := examples/producer.c examples/service.py
HEADERS := client/kernq.h kernels/kernq_plugin.h
INSTALL_SOURCES := $(PRODUCTS) $(HEADERS) $(DEPLOY_FILES) $(EXAMPLE_PROGRAMS) client/kernq.pc.in \
	README.md CHANGELOG.md $(wildcard docs/*) tools/install.mk

# Installs what a command prints: $(call install_output,COMMAND,FILE)
install_output = $(1) >$(BUILD)/output.$$$$ && install -D -m 644 $(BUILD)/output.$$$$ "$(2)" && \
	rm $(BUILD)/output.$$$$

define install_into
install -D -t "$(1)/bin" $(BUILD)/kernq
install -D $(BUILD)/libkernq.so "$(1)/lib/$(LIBRARY_FILE)"
ln -sf $(LIBRARY_FILE) "$(1)/lib/$(SONAME)"
ln -sf $(SONAME) "$(1)/lib/libkernq.so"
install -D -t "$(1)/lib/kernq" $(BACKENDS)
install -D -m 644 -t "$(1)/include" $(HEADERS)
install -D -m 644 -t "$(1)/share/kernq/examples" $(EXAMPLES) $(EXAMPLE_PROGRAMS)
install -D -m 644 -t "$(1)/share/doc/kernq" README.md CHANGELOG.md
install -D -m 644 -t "$(1)/share/doc/kernq/docs" docs/*
for file in $(DEPLOY_FILES:tools/%=%); do \
	install -D -m 644 tools/$$file "$(1)/share/kernq/$$file" || exit; done
umask 022 && $(BUILD)/kernq manual "$(1)/share/man/man1"
$(call install_output,sed 's/@VERSION@/$(VERSION)/' client/kernq.pc.in,$(1)/lib/pkgconfig/kernq.pc)
$(call install_output,$(BUILD)/kernq completion bash,$(1)/share/bash-completion/completions/kernq)
$(call install_output,$(BUILD)/kernq completion zsh,$(1)/share/zsh/site-functions/_kernq)
$(call install_output,$(BUILD)/kernq completion fish,$(1)/share/fish/vendor_completions.d/kernq.fish)
endef

.PHONY: install dist
install: $(INSTALL_SOURCES)
	@$(call install_into,$(DESTDIR)$(PREFIX))
	@echo "  INST  $(DESTDIR)$(PREFIX); in a system folder, run ldconfig next"

STANDALONE := $(BUILD)/dist/kernq
$(STANDALONE)/bin/kernq: $(INSTALL_SOURCES) tools/scripts/bundle-libraries
	@echo "  PACK  $(STANDALONE)"
	@rm -rf $(STANDALONE)
	@$(call install_into,$(STANDALONE))
	@tools/scripts/bundle-libraries $(STANDALONE) $(LMDB)

$(BUILD)/kernq.tar.gz: $(STANDALONE)/bin/kernq
	@tar -C $(BUILD)/dist --owner=0 --group=0 -czf $@ kernq

dist:
	@$(INSTALL_PACKAGES) $(BUILD_DEPS) $(DIST_DEPS)
	@$(MAKE) --silent $(BUILD)/kernq.tar.gz
	@du -h $(BUILD)/kernq.tar.gz
