noinst_LTLIBRARIES += tools/libmachine.la
tools_libmachine_la_SOURCES = tools/gpus.cc tools/gpus.h tools/machine.cc tools/machine.h

bin_PROGRAMS += tutti-info
tutti_info_SOURCES = tools/tutti-info.cc
tutti_info_LDADD = tools/libmachine.la libcore.la

noinst_LTLIBRARIES += tools/libstatus.la
tools_libstatus_la_SOURCES = tools/status/json.cc tools/status/local_jobs.cc tools/status/local_jobs.h \
  tools/status/stacks.cc tools/status/stacks.h tools/status/summary.cc tools/status/summary.h tools/status/text.cc

bin_PROGRAMS += tutti-status
dist_man_MANS += man/tutti-status.1
tutti_status_SOURCES = tools/tutti-status.cc
tutti_status_LDADD = tools/libstatus.la libcore.la
