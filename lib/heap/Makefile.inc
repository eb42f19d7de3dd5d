lib_LTLIBRARIES += libtutti-heap.la
libtutti_heap_la_SOURCES = lib/heap/preload.c
# The compiler must not take these for the functions that it knows, or it may turn one into a call of another.
libtutti_heap_la_CFLAGS = $(AM_CFLAGS) -fno-builtin -fno-plt -fvisibility=default
libtutti_heap_la_LDFLAGS = -shared -version-info $(TUTTI_LIBTOOL_VERSION)
