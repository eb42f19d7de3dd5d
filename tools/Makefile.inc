noinst_LTLIBRARIES += tools/libmachine.la
tools_libmachine_la_SOURCES = tools/gpus.cc tools/gpus.h tools/machine.cc tools/machine.h

bin_PROGRAMS += tutti-info
tutti_info_SOURCES = tools/tutti-info.cc
tutti_info_LDADD = tools/libmachine.la libcore.la
