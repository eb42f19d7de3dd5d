core_sources += \
  lib/engine/connect/handover.cc lib/engine/connect/handover.h lib/engine/connect/manager.cc \
  lib/engine/connect/manager.h \
  lib/engine/execute/execution.cc lib/engine/execute/execution.h lib/engine/execute/gpu_staging.cc \
  lib/engine/execute/gpu_staging.h lib/engine/execute/scratch.h lib/engine/execute/trace.cc lib/engine/execute/trace.h \
  lib/engine/fault/failures.cc lib/engine/fault/failures.h lib/engine/fault/shrink.cc lib/engine/fault/shrink.h \
  lib/engine/fault/stall_detector.cc lib/engine/fault/stall_detector.h \
  lib/engine/match/inbox.cc lib/engine/match/inbox.h lib/engine/match/mailbox.cc lib/engine/match/mailbox.h \
  lib/engine/match/match_context.cc lib/engine/match/match_context.h lib/engine/match/part_ledger.h \
  lib/engine/match/table.h \
  lib/engine/peers/budget.h lib/engine/peers/copy_tuner.h lib/engine/peers/group.cc lib/engine/peers/group.h \
  lib/engine/peers/payload.h lib/engine/peers/peer.cc lib/engine/peers/peer.h lib/engine/peers/peers.cc \
  lib/engine/peers/peers.h lib/engine/peers/task.h lib/engine/peers/window_ids.h \
  lib/engine/progress/driver.cc lib/engine/progress/driver.h lib/engine/progress/lock.h lib/engine/progress/request.cc \
  lib/engine/progress/request.h lib/engine/progress/sleepers.h \
  lib/engine/runtime/cache.cc lib/engine/runtime/cache.h lib/engine/runtime/collective.cc \
  lib/engine/runtime/collective.h lib/engine/runtime/communicator.cc lib/engine/runtime/communicator.h \
  lib/engine/runtime/context.cc lib/engine/runtime/context.h lib/engine/runtime/join.cc lib/engine/runtime/join.h \
  lib/engine/runtime/message.cc lib/engine/runtime/message.h lib/engine/runtime/routes.cc lib/engine/runtime/routes.h \
  lib/engine/schedule/schedule.cc lib/engine/schedule/schedule.h lib/engine/schedule/touched_ranges.cc \
  lib/engine/schedule/touched_ranges.h \
  lib/engine/transfer/buffer.h lib/engine/transfer/cma.h lib/engine/transfer/copy.h lib/engine/transfer/eager.h \
  lib/engine/transfer/fragmented.h lib/engine/transfer/get.h lib/engine/transfer/peer_call.cc \
  lib/engine/transfer/peer_call.h lib/engine/transfer/put.h lib/engine/transfer/receive.cc \
  lib/engine/transfer/receive.h lib/engine/transfer/send.cc lib/engine/transfer/send.h lib/engine/transfer/session.cc \
  lib/engine/transfer/session.h lib/engine/transfer/short.h lib/engine/transfer/transfer.h \
  lib/engine/transfer/trials.h
