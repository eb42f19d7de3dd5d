# The verbs layer, and the transport built on it.
pkginclude_HEADERS += include/tutti/verbs.hpp
verbsincludedir = $(pkgincludedir)/verbs
verbsinclude_HEADERS = \
  include/tutti/verbs/address.hpp include/tutti/verbs/base.hpp include/tutti/verbs/completion.hpp \
  include/tutti/verbs/connection_manager.hpp include/tutti/verbs/device.hpp include/tutti/verbs/endpoint.hpp \
  include/tutti/verbs/enums.hpp include/tutti/verbs/event.hpp include/tutti/verbs/memory.hpp \
  include/tutti/verbs/names.hpp include/tutti/verbs/queue_pair.hpp include/tutti/verbs/request.hpp
pkgconfig_DATA += tutti-verbs.pc

core_sources += \
  lib/transport/verbs/budget.cc lib/transport/verbs/budget.h lib/transport/verbs/card.h lib/transport/verbs/flow.h \
  lib/transport/verbs/handshake.cc lib/transport/verbs/handshake.h lib/transport/verbs/host.cc \
  lib/transport/verbs/host.h lib/transport/verbs/lane.cc lib/transport/verbs/lane.h lib/transport/verbs/link.cc \
  lib/transport/verbs/link.h lib/transport/verbs/queues.cc lib/transport/verbs/queues.h lib/transport/verbs/rings.cc \
  lib/transport/verbs/rings.h lib/transport/verbs/salvage.cc lib/transport/verbs/settings.h \
  lib/transport/verbs/transition.h lib/transport/verbs/transport.cc lib/transport/verbs/transport.h \
  lib/transport/verbs/ports/libraries.cc lib/transport/verbs/ports/libraries.h \
  lib/transport/verbs/ports/locked_memory.cc lib/transport/verbs/ports/locked_memory.h \
  lib/transport/verbs/ports/rails.cc lib/transport/verbs/ports/rails.h lib/transport/verbs/ports/report.cc \
  lib/transport/verbs/ports/report.h lib/transport/verbs/ports/survey.cc lib/transport/verbs/ports/survey.h
