# The verbs layer, the transport built on it, and the topology that places it.
libcore_la_SOURCES += \
  lib/topology/machine.cc lib/topology/machine.h lib/topology/topology.cc lib/topology/topology.h
