cmakedir = $(libdir)/cmake/Tutti
cmake_DATA = TuttiConfig.cmake TuttiConfigVersion.cmake
CLEANFILES += $(cmake_DATA)
EXTRA_DIST += lib/cmake/TuttiConfig.cmake.in lib/cmake/TuttiConfigVersion.cmake.in

$(cmake_DATA): %: lib/cmake/%.in Makefile
	$(AM_V_GEN)sed -e 's|[@]libdir@|$(libdir)|; s|[@]includedir@|$(includedir)|; s|[@]VERSION@|$(VERSION)|' \
	  -e 's|[@]CORE_LIBS@|$(libcore_la_LIBADD)|; s|[@]VERBS_LIBS@|$(VERBS_LIBS)|' $< >$@
