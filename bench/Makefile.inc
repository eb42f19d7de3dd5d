EXTRA_PROGRAMS += bench/model
bench_model_SOURCES = bench/model.cc bench/replay.cc bench/replay.h bench/wiring.h
bench_model_LDADD = libcore.la
