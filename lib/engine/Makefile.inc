core_sources += \
  lib/engine/peers/budget.h lib/engine/peers/filler.h lib/engine/peers/group.cc lib/engine/peers/group.h \
  lib/engine/peers/payload.h lib/engine/peers/peer.cc lib/engine/peers/peer.h lib/engine/peers/peers.cc \
  lib/engine/peers/peers.h lib/engine/peers/task.h lib/engine/peers/tickets.h \
  lib/engine/match/inbox.cc lib/engine/match/inbox.h lib/engine/match/mailbox.cc lib/engine/match/mailbox.h \
  lib/engine/match/stream.cc lib/engine/match/stream.h lib/engine/match/table.h lib/engine/match/part_ledger.h \
  lib/engine/transfer/attached.h lib/engine/transfer/buffer.h lib/engine/transfer/contact.cc lib/engine/transfer/contact.h \
  lib/engine/transfer/copy.h lib/engine/transfer/fragmented.h lib/engine/transfer/offered.h \
  lib/engine/transfer/placed.h lib/engine/transfer/receive.cc lib/engine/transfer/receive.h \
  lib/engine/transfer/send.cc lib/engine/transfer/send.h lib/engine/transfer/session.cc lib/engine/transfer/session.h \
  lib/engine/transfer/short.h lib/engine/transfer/staged.h lib/engine/transfer/transfer.h lib/engine/transfer/trials.h \
  lib/engine/schedule/schedule.cc lib/engine/schedule/schedule.h \
  lib/engine/execute/execution.cc lib/engine/execute/execution.h lib/engine/execute/scratch.h \
  lib/engine/execute/trace.cc lib/engine/execute/trace.h \
  lib/engine/progress/driver.cc lib/engine/progress/driver.h lib/engine/progress/lock.h \
  lib/engine/progress/request.cc lib/engine/progress/request.h lib/engine/progress/sleepers.h \
  lib/engine/fault/failures.cc lib/engine/fault/failures.h lib/engine/fault/inquiry.cc lib/engine/fault/inquiry.h \
  lib/engine/fault/handover.cc lib/engine/fault/handover.h lib/engine/fault/linker.cc lib/engine/fault/linker.h \
  lib/engine/fault/shrink.cc lib/engine/fault/shrink.h \
  lib/engine/runtime/cache.cc lib/engine/runtime/cache.h lib/engine/runtime/collective.cc \
  lib/engine/runtime/collective.h lib/engine/runtime/communicator.cc lib/engine/runtime/communicator.h \
  lib/engine/runtime/context.cc lib/engine/runtime/context.h lib/engine/runtime/join.cc \
  lib/engine/runtime/join.h lib/engine/runtime/message.cc \
  lib/engine/runtime/message.h lib/engine/runtime/routes.cc lib/engine/runtime/routes.h
