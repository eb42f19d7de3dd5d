lib_LTLIBRARIES += libtutti.la
libtutti_la_SOURCES =
nodist_EXTRA_libtutti_la_SOURCES = link_as_cxx.cc
libtutti_la_LIBADD = libcore.la
libtutti_la_LDFLAGS = -version-info $(TUTTI_LIBTOOL_VERSION) -Wl,--version-script=$(srcdir)/lib/tutti.map
EXTRA_libtutti_la_DEPENDENCIES = lib/tutti.map
EXTRA_DIST += lib/tutti.map
pkginclude_HEADERS += include/tutti/tutti.h
pkgconfig_DATA += tutti.pc

libcore_la_SOURCES += \
  lib/base/clock.h lib/base/descriptor.cc lib/base/descriptor.h lib/base/error.cc lib/base/error.h lib/base/log.h \
  lib/memory/arena.cc lib/memory/arena.h lib/memory/region.cc lib/memory/region.h \
  lib/net/exchange.cc lib/net/exchange.h \
  lib/settings/verbs.h lib/transport/link.h
