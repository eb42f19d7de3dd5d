# The PyTorch backend. Only setup.py builds it, in a copy of the tree, and it supplies TORCH_CPPFLAGS and TORCH_LIBS.
torch_parts = backend call comm errors futures gpu memory sparse store_bootstrap tensors work work_queue
torch_sources = $(torch_parts:%=python/extension/%.cc) $(torch_parts:%=python/extension/%.h) \
  python/extension/calls.cc python/extension/module.cc

# One unit, because PyTorch's headers take far longer to compile than these files do.
unity_torch.o: $(torch_sources)
	$(AM_V_GEN)printf '#include "%s"\n' $(filter %.cc,$(torch_sources)) >unity_torch.cc
	$(AM_V_CXX)$(CXXCOMPILE) $(TORCH_CPPFLAGS) -fPIC -c -o $@ unity_torch.cc

tutti_torch.so: unity_torch.o libcore.la
	$(AM_V_CXXLD)$(CXX) $(AM_CXXFLAGS) $(CXXFLAGS) $(LDFLAGS) -shared -Wl,--exclude-libs,ALL -Wl,-S -o $@ \
	  unity_torch.o .libs/libcore.a $(libcore_la_LIBADD) $(TORCH_LIBS)

CLEANFILES += unity_torch.cc unity_torch.o tutti_torch.so
EXTRA_DIST += MANIFEST.in pyproject.toml setup.py bench/torch_cuda.py bench/torch_gloo.py examples/train_ddp.py \
  examples/elastic_training.py python/extension python/_tutti_torch_entry.py python/tutti_torch python/conformance \
  python/tests
