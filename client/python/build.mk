# $(BUILD)/python/kernq is the package as it is installed: its sources, the extension, and under
# runtime/ a kernq that stands alone.

PYTHON_PACKAGE := $(BUILD)/python/kernq
PYTHON_SOURCES := $(wildcard client/python/kernq/*.py*) client/python/kernq/py.typed
PYTHON_OBJECTS := $(call objects_of,$(wildcard client/python/native/*.c))
PYTHON_INCLUDE = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')

$(BUILD)/obj/client/python/%.o tidy/client/python/%: KQ_CPPFLAGS += -isystem $(PYTHON_INCLUDE)

$(PYTHON_PACKAGE)/_native.abi3.so: $(PYTHON_OBJECTS) $(BUILD)/libkernq.so
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) -shared -s -Wl,-rpath,'$$ORIGIN/runtime/lib' $^ -o $@

$(PYTHON_SOURCES:client/python/%=$(BUILD)/python/%): $(BUILD)/python/%: client/python/%
	@install -D -m 644 $< $@

# A wheel holds no links. The C++ runtime is left to the host, where NumPy needs it too, since
# ours would stand in for it in the whole process.
$(PYTHON_PACKAGE)/runtime/bin/kernq: $(STANDALONE)/bin/kernq
	@rm -rf $(PYTHON_PACKAGE)/runtime
	@mkdir -p $(PYTHON_PACKAGE)
	@cp -RL $(STANDALONE) $(PYTHON_PACKAGE)/runtime
	@cd $(PYTHON_PACKAGE)/runtime && rm -rf lib/libkernq.so lib/$(LIBRARY_FILE) lib/pkgconfig \
		lib/kernq/libstdc++.so* lib/kernq/libgcc_s.so*

.PHONY: python-package wheel
python-package: $(PYTHON_PACKAGE)/_native.abi3.so $(PYTHON_PACKAGE)/runtime/bin/kernq \
	$(PYTHON_SOURCES:client/python/%=$(BUILD)/python/%)

wheel:
	@$(INSTALL_PACKAGES) $(BUILD_DEPS) $(DIST_DEPS)
	@$(MAKE) python-package
	@KERNQ_BUILD=$(BUILD) $(PYTHON) -m pip wheel --quiet --no-deps --no-build-isolation --no-index \
		--wheel-dir $(BUILD) client/python/
	@du -h $(BUILD)/kernq-*.whl
