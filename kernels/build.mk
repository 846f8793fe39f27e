# kernels.a holds the pipeline front end. Each backend is a module that only executors load.

ONNX_SCHEMA := $(BUILD)/generated/kernels/onnx/model.pb-c
$(BUILD)/lib/kernels.a: $(call objects_of,$(wildcard kernels/*.c \
	kernels/format/*.c kernels/plan/*.c kernels/ops/*.c kernels/host/*.c kernels/onnx/*.c)) $(ONNX_SCHEMA).o

$(ONNX_SCHEMA).c $(ONNX_SCHEMA).h &: kernels/onnx/model.proto | libraries
	@mkdir -p $(BUILD)/generated
	@echo "  GEN   $(ONNX_SCHEMA).c"
	@protoc-c --c_out=$(BUILD)/generated $<
$(ONNX_SCHEMA).o: $(ONNX_SCHEMA).c
	@$(COMPILE) -c $< -o $@
KQ_CPPFLAGS += -isystem $(BUILD)/generated
ONNX_READERS := $(wildcard kernels/onnx/*.c)
$(call objects_of,$(ONNX_READERS)) $(ONNX_READERS:%=tidy/%): $(ONNX_SCHEMA).h

KQ_CPPFLAGS += $(call package_cflags,openblas kissfft-float) \
	-DKQ_KISSFFT_VERSION='"$(shell pkg-config --silence-errors --modversion kissfft-float)"'
MODULE_LIBS := $(call package_libs,glib-2.0 jansson libxxhash libsodium) -lm -ldl
BACKENDS := $(BUILD)/libkernq-cpu.so

$(BUILD)/libkernq-%.so:
	@echo "  LINK  $@"
	@$(LINK) -shared -Wl,-rpath,'$$ORIGIN' $(filter %.o,$^) $(filter %.a,$^) \
		$(BACKEND_LIBS) $(MODULE_LIBS) -o $@

CPU_OBJECTS := $(call objects_of,$(wildcard kernels/cpu/*.c))
VECTORIZING := -ftree-vectorize -fno-math-errno -fno-trapping-math \
	$(call if_supported,-fversion-loops-for-strides)
$(CPU_OBJECTS) $(call objects_of,$(wildcard kernels/host/*.c)): KQ_CFLAGS += $(VECTORIZING)
$(BUILD)/libkernq-cpu.so: BACKEND_LIBS := $(call package_libs,openblas kissfft-float)
$(BUILD)/libkernq-cpu.so: $(CPU_OBJECTS) $(call archives,kernels common)

# The CUDA backend needs only the toolkit's headers: NVRTC compiles its kernels at run time.
# `make CUDA_HOME=` leaves it out.
CUDA_HOME ?= $(patsubst %/bin/nvcc,%,$(firstword $(shell command -v nvcc) /usr/local/cuda/bin/nvcc))
CUDA_HEADERS := $(addprefix $(CUDA_HOME)/include/,cuda.h nvrtc.h cublasLt.h cufft.h nvtx3)
ifeq ($(wildcard $(CUDA_HEADERS)),$(CUDA_HEADERS))
KQ_CPPFLAGS += $(addprefix -isystem ,$(filter-out /usr/include,$(CUDA_HOME)/include))
BACKENDS += $(BUILD)/libkernq-cuda.so
CUDNN_HEADER ?= $(firstword $(wildcard $(addsuffix /cudnn_graph.h,$(CUDA_HOME)/include \
	/usr/include /usr/include/*-linux-gnu)))
ifneq ($(CUDNN_HEADER),)
KQ_CPPFLAGS += -DKQ_HAS_CUDNN -idirafter $(dir $(CUDNN_HEADER))
else
CUDNN_USERS := kernels/cuda/convolution.c
$(BUILD)/libkernq-cuda.so: | no-cudnn-notice
.PHONY: no-cudnn-notice
no-cudnn-notice:
	@echo "  NOTE  no cuDNN 9 (set CUDNN_HEADER): Conv steps will run on the CPU only"
tidy/$(CUDNN_USERS):
	@echo "  SKIP  $(CUDNN_USERS): no cuDNN"
endif
$(BUILD)/libkernq-cuda.so: \
	$(call objects_of,$(filter-out $(CUDNN_USERS),$(wildcard kernels/cuda/*.c))) \
	$(call archives,kernels common)
$(BUILD)/obj/kernels/cuda/compiler.o: $(wildcard kernels/math/* kernels/cuda/device/*)
else
$(BUILD)/libkernq-cpu.so: | cpu-only-notice
.PHONY: cpu-only-notice
cpu-only-notice:
	@echo "  NOTE  no CUDA toolkit (set CUDA_HOME): this kernq runs on the CPU only"
tidy/kernels/cuda/%:
	@echo "  SKIP  kernels/cuda/$*: no CUDA toolkit"
endif

$(BUILD)/tests/kernels/libtestplugin.so: $(call objects_of,tests/kernels/plugin/plugin.c)
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) -shared $^ -ldl -o $@

PRODUCTS += $(BACKENDS)
TEST_PRODUCTS += $(BACKENDS) $(BUILD)/tests/kernels/libtestplugin.so

# The suites load these at run time.
$(patsubst %.c,$(BUILD)/%,$(wildcard tests/kernels/test_*.c)): | $(BACKENDS) examples \
	$(BUILD)/tests/kernels/libtestplugin.so
