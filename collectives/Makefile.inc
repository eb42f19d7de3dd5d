core_sources += \
  collectives/algorithms.h collectives/all_pairs.cc collectives/call.h collectives/catalogue.cc \
  collectives/circulant.cc collectives/circulant_broadcast.cc collectives/cost.cc collectives/cost.h \
  collectives/dissemination.cc collectives/estimates.cc collectives/estimates.h collectives/exchange.cc \
  collectives/halving.cc collectives/layout.cc collectives/layout.h collectives/level_estimates.cc \
  collectives/levels.cc collectives/levels.h collectives/ordered.cc collectives/packer.cc collectives/packer.h \
  collectives/plan.cc collectives/plan.h collectives/pooled.cc collectives/radix.cc collectives/ring.cc \
  collectives/rooted.cc collectives/scan.cc collectives/select.cc collectives/select.h collectives/trees.cc
