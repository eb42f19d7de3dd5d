EXTRA_PROGRAMS += bench/model
bench_model_SOURCES = bench/model.cc bench/replay.cc bench/replay.h bench/wiring.h
bench_model_LDADD = libcore.la

bin_PROGRAMS += tutti-bench
tutti_bench_SOURCES = \
  bench/tool/check.cc bench/tool/commands.h bench/tool/cuda_memory.cc bench/tool/cuda_memory.h \
  bench/tool/main.cc bench/tool/new_file.cc bench/tool/options.cc \
  bench/tool/options.h bench/tool/sweep.cc bench/tool/timing.cc bench/tool/timing.h bench/tool/tune.cc \
  bench/tool/workload.cc bench/tool/workload.h
tutti_bench_LDADD = tools/libmachine.la libcore.la

EXTRA_PROGRAMS += bench/footprint bench/scaling
bench_footprint_SOURCES = bench/footprint.cc bench/forked.h
bench_footprint_LDADD = libcore.la
bench_scaling_SOURCES = bench/scaling.cc bench/forked.h
bench_scaling_LDADD = libcore.la

EXTRA_PROGRAMS += bench/two_settings
bench_two_settings_SOURCES = bench/two_settings.cc bench/forked.h bench/median.h
bench_two_settings_LDADD = libcore.la

EXTRA_PROGRAMS += bench/heap
bench_heap_SOURCES = bench/heap.cc
bench_heap_LDADD = libcore.la

# bench/compare builds the programs among these for itself.
EXTRA_DIST += bench/compare bench/comparison/__init__.py bench/comparison/cases.py bench/comparison/contenders.py \
  bench/comparison/report.py bench/floor.cc bench/paired.c bench/two_builds.cc
EXTRA_DIST += bench/across.c bench/comparison/across.py bench/comparison/across_report.py bench/comparison/cluster.py \
  bench/torch_hosts.py bench/verbs_hosts.py
EXTRA_DIST += bench/comparison/card.py bench/comparison/guests.py bench/comparison/rdma.py \
  bench/comparison/rdma_report.py bench/counted/main.c bench/counted/probes.h bench/counted/steps.c \
  bench/counted/wrappers.c
EXTRA_DIST += bench/apps bench/beside_mpi.c bench/watch_cost.c bench/inputs/silicon.in bench/inputs/water.inp
