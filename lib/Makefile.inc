lib_LTLIBRARIES += libtutti.la
libtutti_la_SOURCES =
nodist_EXTRA_libtutti_la_SOURCES = link_as_cxx.cc
libtutti_la_LIBADD = libcore.la
# Never unloaded, since blocks of the heap may outlive whoever loaded it.
libtutti_la_LDFLAGS = -version-info $(TUTTI_LIBTOOL_VERSION) -Wl,-z,nodelete -Wl,--version-script=$(srcdir)/lib/tutti.map
EXTRA_libtutti_la_DEPENDENCIES = lib/tutti.map
EXTRA_DIST += lib/tutti.abi lib/tutti.constants lib/tutti.map
pkginclude_HEADERS += include/tutti/tutti.h include/tutti/tutti.hpp
pkgconfig_DATA += tutti.pc

core_sources += \
  lib/api/arguments.cc lib/api/arguments.h lib/api/calls.cc lib/api/communicators.cc lib/api/growth.cc \
  lib/api/growth.h lib/api/guard.h lib/api/process.cc lib/api/requests.cc lib/api/requests.h \
  lib/base/cgroup.cc lib/base/cgroup.h lib/base/clock.cc lib/base/clock.h lib/base/descriptor.cc lib/base/descriptor.h \
  lib/base/error.cc lib/base/error.h lib/base/host_mpi.cc lib/base/host_mpi.h lib/base/init_deadline.h \
  lib/base/last_error.cc lib/base/last_error.h lib/base/list.h lib/base/log.h lib/base/names.cc lib/base/names.h \
  lib/base/parse.cc lib/base/parse.h lib/base/prefetch.h lib/base/recycler.h lib/base/thread.h lib/base/tiny_copy.h \
  lib/bootstrap/addresses.cc lib/bootstrap/addresses.h lib/bootstrap/bootstrap.cc lib/bootstrap/bootstrap.h \
  lib/bootstrap/cores.cc lib/bootstrap/cores.h lib/bootstrap/invitation.cc lib/bootstrap/invitation.h \
  lib/bootstrap/job.cc lib/bootstrap/job.h lib/bootstrap/newcomers.cc lib/bootstrap/newcomers.h \
  lib/bootstrap/launcher.cc lib/bootstrap/launcher.h lib/bootstrap/network_choice.cc lib/bootstrap/network_choice.h \
  lib/bootstrap/pmi.cc lib/bootstrap/pmix.cc lib/bootstrap/profile.cc lib/bootstrap/profile.h lib/bootstrap/reach.cc \
  lib/bootstrap/reach.h lib/bootstrap/rendezvous.h lib/bootstrap/rounds.cc \
  lib/bootstrap/rounds.h lib/bootstrap/store.cc lib/bootstrap/store.h \
  lib/bootstrap/key_file.cc lib/bootstrap/key_file.h lib/bootstrap/place.cc lib/bootstrap/place.h \
  lib/bootstrap/rendezvous_client.cc lib/bootstrap/rendezvous_client.h \
  lib/bootstrap/rendezvous_server.cc lib/bootstrap/rendezvous_server.h \
  lib/control/agreement.cc lib/control/agreement.h lib/control/connections.cc lib/control/connections.h \
  lib/control/environment.h lib/control/membership.cc lib/control/membership.h lib/control/mesh.cc lib/control/mesh.h \
  lib/control/messages.cc lib/control/messages.h lib/control/overlay.h lib/control/retransmit_log.h \
  lib/control/roster.h \
  lib/memory/address_space.cc lib/memory/address_space.h lib/memory/extent.h \
  lib/memory/arena.cc lib/memory/arena.h lib/memory/mapped_ranges.cc lib/memory/mapped_ranges.h lib/memory/region.cc \
  lib/memory/region.h lib/memory/registration_cache.cc lib/memory/registration_cache.h lib/memory/userfault.cc \
  lib/memory/userfault.h lib/memory/watched_ranges.cc lib/memory/watched_ranges.h \
  lib/net/channel.cc lib/net/channel.h lib/net/crypto.cc lib/net/crypto.h lib/net/exchange.cc lib/net/exchange.h \
  lib/net/cipher.cc lib/net/cipher.h lib/net/key_exchange.cc lib/net/key_exchange.h \
  lib/net/interfaces.cc lib/net/interfaces.h lib/net/networks.cc lib/net/networks.h lib/net/poller.h \
  lib/net/rate_probe.cc lib/net/rate_probe.h lib/net/socket.cc lib/net/socket.h \
  lib/reduce/float_mode.h lib/reduce/formats-inl.h lib/reduce/kernels.cc lib/reduce/kernels.h lib/reduce/pairs-inl.h \
  lib/reduce/reducer.cc lib/reduce/reducer.h \
  lib/base/batch_job.h lib/base/escape.cc lib/base/escape.h lib/base/mpi_calls.h \
  lib/settings/lines.cc lib/settings/lines.h lib/settings/site_file.cc lib/settings/site_file.h \
  lib/settings/settings.cc lib/settings/settings.h lib/settings/tuning.cc lib/settings/tuning.h \
  lib/topology/machine.cc lib/topology/machine.h lib/topology/quota.cc lib/topology/quota.h lib/topology/topology.cc \
  lib/topology/topology.h lib/topology/processors.cc lib/topology/processors.h \
  lib/transport/link.h lib/transport/recovery.h lib/transport/remote_memory.h lib/transport/table.cc \
  lib/transport/table.h lib/transport/transport.h \
  lib/transport/shm/fd_channel.cc lib/transport/shm/fd_channel.h lib/transport/shm/link.cc lib/transport/shm/link.h \
  lib/transport/shm/segment.cc lib/transport/shm/segment.h lib/transport/shm/slots.h lib/transport/shm/transport.cc \
  lib/transport/shm/transport.h \
  lib/transport/tcp/history.h lib/transport/tcp/rails.cc lib/transport/tcp/rails.h lib/transport/tcp/stripes.h \
  lib/transport/tcp/codec.cc lib/transport/tcp/codec.h \
  lib/transport/tcp/compressor.cc lib/transport/tcp/compressor.h \
  lib/transport/tcp/framing.cc lib/transport/tcp/framing.h lib/transport/tcp/transport.cc lib/transport/tcp/transport.h \
  lib/wire/header.h lib/wire/signature.cc lib/wire/signature.h
