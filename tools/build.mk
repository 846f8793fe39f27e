# The `kernq` command. tools.a is all of it but main(), so that tests can link the parts.

$(BUILD)/lib/tools.a: $(call objects_of,$(wildcard tools/*/*.c))

# The backends are found beside the program, or in lib/kernq once it is installed.
$(BUILD)/kernq: $(BUILD)/obj/tools/main.o \
		$(call archives,tools client broker worker journal kernels common)
	@echo "  LINK  $@"
	@$(LINK) -Wl,-rpath,'$$ORIGIN:$$ORIGIN/../lib/kernq' $^ $(KQ_LIBS) -o $@

PRODUCTS += $(BUILD)/kernq
