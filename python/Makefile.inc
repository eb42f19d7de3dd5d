# The PyTorch backend. Only setup.py builds it, in a copy of the tree, and it supplies TORCH_CPPFLAGS and TORCH_LIBS.
torch_sources = \
  python/extension/backend.cc python/extension/backend.h python/extension/call.cc python/extension/call.h \
  python/extension/errors.cc python/extension/errors.h python/extension/group.cc python/extension/group.h \
  python/extension/join.cc python/extension/join.h python/extension/module.cc python/extension/sparse.cc \
  python/extension/sparse.h python/extension/work.cc python/extension/work.h

# One unit, because PyTorch's headers take far longer to compile than these files do.
unity_torch.o: $(torch_sources)
	$(AM_V_GEN)printf '#include "%s"\n' $(filter %.cc,$(torch_sources)) >unity_torch.cc
	$(AM_V_CXX)$(CXXCOMPILE) $(TORCH_CPPFLAGS) -fPIC -c -o $@ unity_torch.cc

tutti_torch.so: unity_torch.o libcore.la
	$(AM_V_CXXLD)$(CXX) $(AM_CXXFLAGS) $(CXXFLAGS) $(LDFLAGS) -shared -Wl,--exclude-libs,ALL -Wl,-S -o $@ \
	  unity_torch.o .libs/libcore.a $(libcore_la_LIBADD) $(TORCH_LIBS)

CLEANFILES += unity_torch.cc unity_torch.o tutti_torch.so
EXTRA_DIST += $(torch_sources) MANIFEST.in pyproject.toml setup.py bench/torch_gloo.py examples/train_ddp.py \
  python/tutti_torch/__init__.py python/tutti_torch/_C.pyi python/tutti_torch/_built.pyi python/tutti_torch/py.typed \
  python/tests/calls.py python/tests/faults.py python/tests/harness.py python/tests/run.sh \
  python/tests/training.py
