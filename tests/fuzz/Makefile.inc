# libFuzzer targets, which only clang builds. run.sh says how.
EXTRA_PROGRAMS += tests/fuzz/codec tests/fuzz/control tests/fuzz/framing \
  tests/fuzz/link tests/fuzz/settings tests/fuzz/tuning
tests_fuzz_codec_SOURCES = tests/fuzz/codec.cc tests/fuzz/fuzz.h
tests_fuzz_codec_LDFLAGS = -fsanitize=fuzzer
tests_fuzz_codec_LDADD = libcore.la
tests_fuzz_control_SOURCES = tests/fuzz/control.cc tests/fuzz/fuzz.h
tests_fuzz_control_LDFLAGS = -fsanitize=fuzzer
tests_fuzz_control_LDADD = libcore.la
tests_fuzz_framing_SOURCES = tests/fuzz/framing.cc tests/fuzz/fuzz.h
tests_fuzz_framing_LDFLAGS = -fsanitize=fuzzer
tests_fuzz_framing_LDADD = libcore.la
tests_fuzz_link_SOURCES = tests/fuzz/link.cc tests/fuzz/fuzz.h
tests_fuzz_link_LDFLAGS = -fsanitize=fuzzer
tests_fuzz_link_LDADD = libcore.la
tests_fuzz_settings_SOURCES = tests/fuzz/settings.cc tests/fuzz/fuzz.h
tests_fuzz_settings_LDFLAGS = -fsanitize=fuzzer
tests_fuzz_settings_LDADD = libcore.la
tests_fuzz_tuning_SOURCES = tests/fuzz/tuning.cc tests/fuzz/fuzz.h
tests_fuzz_tuning_LDFLAGS = -fsanitize=fuzzer
tests_fuzz_tuning_LDADD = libcore.la

EXTRA_DIST += tests/fuzz/run.sh
