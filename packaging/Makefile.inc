modulefiledir = $(datadir)/modulefiles/tutti
modulefile_DATA = packaging/$(VERSION)
CLEANFILES += $(modulefile_DATA) $(pkglibexec_SCRIPTS)
EXTRA_DIST += packaging/modulefile.in packaging/task-prolog.in packaging/conda packaging/debian packaging/spack \
  tests/packages.sh

if PRELOAD
pkglibexec_SCRIPTS = packaging/task-prolog
endif

fill_in_paths = $(AM_V_GEN)$(MKDIR_P) packaging && sed -e 's|[@]bindir@|$(bindir)|; s|[@]libdir@|$(libdir)|' \
  -e 's|[@]prefix@|$(prefix)|; s|[@]VERSION@|$(VERSION)|' $< >$@
packaging/$(VERSION): packaging/modulefile.in Makefile
	$(fill_in_paths)
packaging/task-prolog: packaging/task-prolog.in Makefile
	$(fill_in_paths) && chmod +x $@
