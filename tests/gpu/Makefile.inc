# Tests of GPU buffers, which run.sh builds and runs. They need NVIDIA's header: scripts/needs fetches it, and
# CUDA_INCLUDE=FOLDER names another. LD_LIBRARY_PATH decides whether they get the stand-in or a real driver.
CUDA_INCLUDE ?= $(firstword $(wildcard $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tutti/conda/cuda/targets/*/include \
  /usr/local/cuda/include))
tests/gpu/%.o: CPPFLAGS += -isystem $(CUDA_INCLUDE)
cuda-header:
	@test -f "$(CUDA_INCLUDE)/cuda.h" && echo "$(CUDA_INCLUDE)"

STRICT_CUDA = tests/gpu/strict/contexts.cc tests/gpu/strict/memory.cc tests/gpu/strict/streams.cc
tests/gpu/strict/libcuda.so.1: $(STRICT_CUDA) tests/gpu/strict/control.h tests/gpu/strict/model.h
	$(AM_V_CXXLD)$(MKDIR_P) $(@D) && printf '#include "%s"\n' $(STRICT_CUDA) >$(@D)/all.cc && \
	  $(CXXCOMPILE) -isystem $(CUDA_INCLUDE) -O1 -fPIC -shared -Wl,-soname,libcuda.so.1 $(LDFLAGS) -o $@ $(@D)/all.cc
CLEANFILES += tests/gpu/strict/all.cc tests/gpu/strict/libcuda.so.1

EXTRA_PROGRAMS += tests/gpu/gpu_test
tests_gpu_gpu_test_SOURCES = tests/gpu/calls_test.cc tests/gpu/cards_test.cc \
  tests/gpu/declarations.cc tests/gpu/memory.h tests/gpu/numbers.h \
  tests/gpu/stand_in_test.cc $(STRICT_DEVICE)
tests_gpu_gpu_test_LDFLAGS = $(STRICT_WRAP) -Ltests/gpu/strict -Wl,--no-as-needed,-l:libcuda.so.1
tests_gpu_gpu_test_LDADD = tests/libsupport.la tools/libmachine.la libcore.la $(GTEST_LIBS)
EXTRA_tests_gpu_gpu_test_DEPENDENCIES = tests/gpu/strict/libcuda.so.1

EXTRA_DIST += $(STRICT_CUDA) tests/gpu/strict/control.h tests/gpu/strict/model.h tests/gpu/run.sh \
  tests/gpu/mpi tests/gpu/torch
