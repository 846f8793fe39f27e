# $(BUILD)/examples holds each pipeline with its sources and weights, ready to add.

EXAMPLE_COPIES := $(patsubst %,$(BUILD)/%,$(wildcard examples/*.json examples/*.cu \
	examples/fetch_*.py))
EXAMPLE_WEIGHTS := $(patsubst %,$(BUILD)/examples/%.safetensors,score logmel gru)
EXAMPLES := $(EXAMPLE_COPIES) $(EXAMPLE_WEIGHTS)

$(EXAMPLE_COPIES): $(BUILD)/%: %
	@mkdir -p $(@D)
	@cp $< $@

$(EXAMPLE_WEIGHTS): $(BUILD)/examples/%.safetensors: $(BUILD)/obj/examples/make_weights
	@mkdir -p $(@D)
	@echo "  GEN   $@"
	@$< $* $@

$(BUILD)/obj/examples/make_weights: $(call objects_of,examples/make_weights.c)
	@$(LINK) $^ $(KQ_LIBS) -o $@

tidy/examples/producer.c: KQ_CPPFLAGS += -Iclient

.PHONY: examples
examples: $(EXAMPLES)

PRODUCTS += $(EXAMPLES)
TEST_PRODUCTS += $(EXAMPLES)
