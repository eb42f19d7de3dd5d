# The verbs layer, the transport built on it, and the topology that places it.
pkginclude_HEADERS += include/tutti/verbs.hpp
verbsincludedir = $(pkgincludedir)/verbs
verbsinclude_HEADERS = \
  include/tutti/verbs/address.hpp include/tutti/verbs/base.hpp include/tutti/verbs/completion.hpp \
  include/tutti/verbs/connection_manager.hpp include/tutti/verbs/device.hpp include/tutti/verbs/endpoint.hpp \
  include/tutti/verbs/enums.hpp include/tutti/verbs/event.hpp include/tutti/verbs/memory.hpp \
  include/tutti/verbs/names.hpp include/tutti/verbs/queue_pair.hpp include/tutti/verbs/request.hpp
pkgconfig_DATA += tutti-verbs.pc

core_sources += \
  lib/topology/machine.cc lib/topology/machine.h lib/topology/quota.cc lib/topology/quota.h \
  lib/topology/topology.cc lib/topology/topology.h \
  lib/transport/verbs/budget.cc lib/transport/verbs/budget.h lib/transport/verbs/flow.h \
  lib/transport/verbs/card.h lib/transport/verbs/queues.cc lib/transport/verbs/queues.h \
  lib/transport/verbs/handshake.cc lib/transport/verbs/handshake.h lib/transport/verbs/host.cc \
  lib/transport/verbs/host.h lib/transport/verbs/lane.cc lib/transport/verbs/lane.h lib/transport/verbs/link.cc \
  lib/transport/verbs/link.h lib/transport/verbs/rings.cc lib/transport/verbs/rings.h lib/transport/verbs/transport.cc \
  lib/transport/verbs/salvage.cc lib/transport/verbs/transition.h lib/transport/verbs/transport.h \
  lib/verbs/locked_memory.cc lib/verbs/locked_memory.h lib/verbs/rails.cc lib/verbs/rails.h lib/verbs/report.cc \
  lib/verbs/report.h lib/verbs/survey.cc lib/verbs/survey.h
