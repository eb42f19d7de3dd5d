# The heap itself is part of libtutti. libtutti-heap only routes the allocator's calls to it.
core_sources += \
  lib/heap/extents.cc lib/heap/extents.h lib/heap/heap.cc lib/heap/heap.h lib/heap/heap_hooks.h \
  lib/heap/heap_segment.cc lib/heap/heap_segment.h lib/heap/page_pool.cc lib/heap/page_pool.h lib/heap/page_watch.cc \
  lib/heap/page_watch.h lib/heap/process_memory.cc lib/heap/process_memory.h

lib_LTLIBRARIES += libtutti-heap.la
libtutti_heap_la_SOURCES = lib/heap/mappings.c lib/heap/preload.c lib/heap/preload.h
# The compiler must not take these for the functions that it knows, or it may turn one into a call of another.
libtutti_heap_la_CFLAGS = $(AM_CFLAGS) -fno-builtin -fno-plt -fvisibility=default
libtutti_heap_la_LDFLAGS = -shared -version-info $(TUTTI_LIBTOOL_VERSION) -Wl,--version-script=$(srcdir)/lib/heap/heap.map
EXTRA_libtutti_heap_la_DEPENDENCIES = lib/heap/heap.map
EXTRA_DIST += lib/heap/heap.map
