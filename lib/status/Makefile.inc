core_sources += \
  lib/base/fields.h lib/engine/runtime/inspector.cc lib/engine/runtime/inspector.h lib/api/host_library.cc \
  lib/status/diagnosis.cc lib/status/diagnosis.h lib/status/endpoint.cc lib/status/endpoint.h lib/status/listener.cc \
  lib/status/listener.h lib/status/monitor.cc lib/status/monitor.h lib/status/record.cc lib/status/record.h \
  lib/status/survey.cc lib/status/survey.h
