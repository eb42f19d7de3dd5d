# The Python packages' binaries. Only setup.py builds them, into PYTHON_OUT, and it supplies PYTHON_CPPFLAGS and
# TORCH_LIBS. PYTHON_CXXFLAGS may come from the environment.
EXTRA_DIST += MANIFEST.in pyproject.toml setup.py bench/jax_gloo.py bench/python_mpi4py.py \
  bench/torch_cuda.py bench/torch_gloo.py examples/train_ddp.py \
  examples/elastic_training.py examples/train_lightgbm.py python/_tutti_jax_entry.py python/_tutti_torch_entry.py \
  python/conformance python/extension python/native python/tests python/tutti python/tutti_torch python/xla

# Each is one unit, because the headers take far longer to compile than these files do.
unity_extension.cc unity_native.cc: unity_%.cc: $(srcdir)/python/%
	$(AM_V_GEN)cd $(srcdir) && printf '#include "%s"\n' python/$*/*.cc >$(abs_builddir)/$@
CLEANFILES += unity_extension.cc unity_native.cc

PYTHON_OUT = python
# A RUNPATH would hide the interpreter's own RPATH, and with it conda's newer libstdc++, which later imports need.
python_link = $(CXX) $(AM_CXXFLAGS) $(CXXFLAGS) $(LDFLAGS) -shared -s -o $@ $< -L.libs -ltutti

$(PYTHON_OUT)/%.o: unity_%.cc
	$(AM_V_CXX)$(CXXCOMPILE) $(PYTHON_CPPFLAGS) $(PYTHON_CXXFLAGS) -fPIC -fno-plt -c -o $@ $<

$(PYTHON_OUT)/native.so: $(PYTHON_OUT)/native.o libtutti.la
	$(AM_V_CXXLD)$(python_link) '-Wl,--disable-new-dtags,-rpath,$$ORIGIN'

# No run path: the package imports tutti and torch first, which load these.
$(PYTHON_OUT)/extension.so: $(PYTHON_OUT)/extension.o libtutti.la
	$(AM_V_CXXLD)$(python_link) $(TORCH_LIBS)

$(PYTHON_OUT)/xla.so: python/xla/mpi_abi.c python/xla/unused.txt
	$(AM_V_GEN)printf 'MPIABI_%s = tutti_xla_unused;\n' $$(cat $(word 2,$^)) | sed 's/ABI_X_/XABI_/' >$@.ld
	$(AM_V_CC)$(COMPILE) -D_GNU_SOURCE -fPIC $(LDFLAGS) -shared -s -o $@ $< $@.ld $(LIBS)
