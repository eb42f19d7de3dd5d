// What people type: settings and tuning files.
#include "lib/settings/settings.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <fstream>
#include <thread>

#include "lib/base/escape.h"
#include "lib/base/parse.h"
#include "lib/settings/site_file.h"
#include "lib/settings/tuning.h"
#include "lib/transport/table.h"
#include "tests/support/world.h"

using namespace tutti::core;
using testing::HasSubstr;

namespace {

auto complains(const std::string& words) { return testing::ThrowsMessage<Error>(HasSubstr(words)); }

TEST(Values, SizesAndTimesParseInEveryUsualSpelling) {
  for (const char* size : {"64M", "64MiB", "64m", " 64M ", "\t64 MB\r", "65536k", "67108864", "0.0625G"})
    EXPECT_EQ(parse_size(size), 64 << 20) << size;
  for (const char* size : {"", "M", "-1", "64X", "64Mi", "1.5", "1,024", "1e30", "nan", "64 M M"})
    EXPECT_EQ(parse_size(size), std::nullopt) << size;
  EXPECT_EQ(parse_size("1.2G"), (uint64_t{12} << 30) / 10);
  for (const char* time : {"90s", "1.5m", " 90000 MS ", "1.5min"}) EXPECT_EQ(parse_duration(time), 90s) << time;
  for (const char* time : {"90", "0s", "-1s", "s", "1 day"}) EXPECT_EQ(parse_duration(time), std::nullopt) << time;
  EXPECT_EQ(parse_duration("Off"), kForever);
}

TEST(Settings, OptionsOverrideTheEnvironment) {
  const std::array<const char*, 5> environment{"TUTTI_CHUNK= 64kib ", "TUTTI_TIMEOUT=1s", "TUTTI_LOG=", "PATH=/"};
  const Settings settings = read_settings(environment.data(), " TUTTI_TIMEOUT = 2h ;TUTTI_TRANSPORT=TCP;");
  EXPECT_EQ(settings.chunk, 64 << 10);
  EXPECT_EQ(settings.timeout, 2h);
  EXPECT_STREQ(settings.transport->traits.name, "tcp");
  EXPECT_EQ(settings.log, Level::warn);
  EXPECT_EQ(settings.given.at("TUTTI_TIMEOUT").source, "options");
  EXPECT_TRUE(settings.warnings.empty());
}

TEST(Settings, ASwitchInPlaceOfAFileIsNoFile) {
  for (const char* word : {"0", "off", "No", "FALSE", "none"}) {
    const Settings settings = read_settings(nullptr, text("TUTTI_TRACE=", word, ";TUTTI_TUNING=", word));
    EXPECT_EQ(settings.trace + settings.tuning, "") << word;
  }
  EXPECT_EQ(read_settings(nullptr, "TUTTI_TRACE=on").trace, "tutti-trace.json");
  EXPECT_EQ(read_settings(nullptr, "TUTTI_TRACE=./off").trace, "./off");
}

TEST(Settings, ABadValueIsRefusedWithTheAcceptedForms) {
  int strict = 0;
  for (const Setting& setting : all_settings()) {
    if (Settings any; setting.parse(any, "?")) continue;
    ++strict;
    EXPECT_THAT([&] { read_settings(nullptr, text(setting.name, "=?")); },
                complains(text(setting.name, " is \"?\"; it must be ", setting.forms)));
  }
  EXPECT_GE(strict, 17);
  for (const char* entry :
       {"TUTTI_CHUNK=5000", "TUTTI_ALGORITHM=barrier:ring", "TUTTI_ALGORITHM=all:ring", "TUTTI_RADIX=1"})
    EXPECT_THAT([&] { read_settings(nullptr, entry); }, complains("it must be")) << entry;
}

// As a file of variables, a word processor or a web page leaves them.
const std::vector<std::pair<std::string, std::string>> kWrappings{
    {"\"", "\""}, {"' ", "'"}, {"\u201c", "\u201d"}, {"\u00a0", ""}, {"\u200b ", "\u202f\t"}, {"\u00a0\"", "\" "}};

TEST(Settings, QuotesAndUnusualBlanksMakeNoDifference) {
  for (const auto& [before, after] : kWrappings) {
    const Settings settings = read_settings(
        nullptr, text("TUTTI_TIMEOUT\u00a0=", before, "2\u00a0h", after, ";TUTTI_INTERFACE=", before, "ib0", after));
    EXPECT_EQ(settings.timeout, 2h);
    EXPECT_EQ(settings.interface, "ib0");
  }
  EXPECT_EQ(read_settings(nullptr, "TUTTI_SECRET=\"voil\u00e0").secret, "\"voil\u00e0");
  EXPECT_THAT([] { read_settings(nullptr, "TUTTI_TRANSPORT=t\u0441p"); }, complains("character 2 of"));
}

TEST(Settings, TheDefaultsAreThoseThatTheTableStates) {
  std::string stated;
  for (const Setting& setting : all_settings())
    if (Settings any; !setting.parse(any, "?") && setting.parse(any, setting.fallback))
      stated += text(setting.name, "=", setting.fallback, ";");
  const auto limits = [](const Settings& of) { return std::tuple(of.timeout, of.stall_warning, of.keepalive); };
  EXPECT_THAT(stated, HasSubstr("TUTTI_TIMEOUT=30m;TUTTI_STALL_WARNING=60s;TUTTI_KEEPALIVE=60s;"));
  EXPECT_EQ(limits(read_settings(nullptr, stated)), limits(Settings()));
}

TEST(Settings, AMisspeltNameGetsAWarningWithTheNearest) {
  testing::internal::CaptureStderr();
  const support::World world(1, "TUTTI_TIMOUT=5s");
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "tutti[0]: warning: TUTTI_TIMOUT is not a setting; did you mean TUTTI_TIMEOUT?\n");
  EXPECT_EQ(world.init_error(0), "");
}

TEST(Settings, OneRanksBadValueEndsEveryRanksInit) {
  const support::World world(3, "", [](int rank, auto& /*options*/, std::string& settings) {
    if (rank == 1) settings += ";TUTTI_TRANSPORT=rdma";
  });
  for (int rank = 0; rank < 3; ++rank) EXPECT_THAT(world.init_error(rank), HasSubstr("auto, shm, verbs or tcp"));
  EXPECT_THAT(world.init_error(2), HasSubstr("rank 1 cannot start"));
}

// The values, and then the warnings.
std::string from_site_file(std::string_view contents) {
  Settings settings;
  parse_site_file(contents, "ours", settings);
  std::string all;
  for (const auto& [name, given] : settings.given) all += text(name, "=", given.value, ";");
  for (const std::string& warning : settings.file_warnings) all += warning;
  return all;
}

TEST(SiteFile, ReadsAlikeHoweverItIsTypedOrSaved) {
  const std::string clean = "TUTTI_ALGORITHM=allreduce:ring\nTUTTI_TIMEOUT=2h\n";
  std::string little = "\xff\xfe", big = "\xfe\xff";
  for (const char letter : clean) little += {letter, 0}, big += {0, letter};
  std::vector<std::string> files{clean,
                                 little,
                                 big,
                                 "\xef\xbb\xbfTUTTI_TIMEOUT = 2h\r\n\r\n\tTUTTI_ALGORITHM\t=\tallreduce:ring",
                                 "# it's ours\r[tutti]\r; too\rtimeout: 2h # isn't long\ralgorithm allreduce:ring\r",
                                 "export TUTTI_TIMEOUT='2h';\nsetenv TUTTI_ALGORITHM \"allreduce:ring\"\nTUTTI_LOG=",
                                 clean + clean};
  for (const auto& [before, after] : kWrappings)
    files.push_back(text("timeout=", before, "2h", after, "\nalgorithm =", before, "allreduce:ring", after));
  for (const std::string& file : files)
    EXPECT_EQ(from_site_file(file), "TUTTI_ALGORITHM=allreduce:ring;TUTTI_TIMEOUT=2h;") << file;
  EXPECT_EQ(from_site_file("trace = \"run #1.json\" # the first"), "TUTTI_TRACE=run #1.json;");
  EXPECT_EQ(from_site_file("trace = run#1.json ; the first\nexport TUTTI_TRACE"), "TUTTI_TRACE=run#1.json;");
  EXPECT_EQ(from_site_file("mpi_exclude = 'a', 'b'"), "TUTTI_MPI_EXCLUDE='a', 'b';");
}

TEST(SiteFile, ABadLineIsNamedAndLeftOut) {
  for (const auto& [line, words] :
       std::map<std::string, std::string>{{"timout = 5s", "TUTTI_TIMOUT is not a setting; did you mean TUTTI_TIMEOUT?"},
                                          {"timeout = 5", "TUTTI_TIMEOUT is \"5\"; it must be a time"},
                                          {"mpi_pass = pigeon", "TUTTI_MPI_PASS is \"pigeon\""},
                                          {"timeout = \x1b[2J", "TUTTI_TIMEOUT is \"\\x1b[2J\""},
                                          {"mpi_exclude += a", "it is not of the form"},
                                          {"reproducible", "it is not of the form"},
                                          {"secret = hunter2", "TUTTI_SECRET can be set only for one job"}})
    EXPECT_THAT(from_site_file("\r\n" + line + "\r\nlog = info"),
                testing::StartsWith("TUTTI_LOG=info;ours line 2 is ignored: " + words));
  EXPECT_EQ(from_site_file("log=warn\nlog=info"),
            "TUTTI_LOG=info;ours line 1 is ignored, as line 2 sets TUTTI_LOG again");
}

TEST(SiteFile, LiesBelowTheEnvironment) {
  const std::string file = text(testing::TempDir(), "site-", getpid()), named = "TUTTI_CONFIG=" + file;
  std::ofstream(file) << "timeout = 2h\nchunk = 8k\n";
  const std::array<const char*, 3> environment{named.c_str(), "TUTTI_TIMEOUT=1s"};
  const Settings settings = read_settings(environment.data(), "");
  EXPECT_EQ(std::tuple(settings.timeout, settings.chunk), std::tuple(1s, 8 << 10));
  EXPECT_EQ(settings.given.at("TUTTI_CHUNK").source, file + " line 2");
  EXPECT_EQ(read_settings(environment.data(), "TUTTI_CONFIG=off").chunk, 0);
  EXPECT_EQ(read_settings(environment.data(), "TUTTI_CHUNK=Default").chunk, 0);
  unlink(file.c_str());
  EXPECT_THAT(read_settings(environment.data(), "").file_warnings, testing::ElementsAre(HasSubstr("No such file")));
  EXPECT_THAT(read_settings(nullptr, "TUTTI_CONFIG=/dev/zero").file_warnings,
              testing::ElementsAre(HasSubstr("not a plain file")));
}

TEST(Names, AFileIsNamedAfterItsJobAndProcess) {
  setenv("SLURM_JOB_ID", "../7", 1);
  EXPECT_EQ(read_settings(nullptr, "TUTTI_TRACE=%j-%p-%%p-%x%").trace, text(".._7-", getpid(), "-%p-%x%"));
  unsetenv("SLURM_JOB_ID");
}

TEST(Names, StayTextInATerminalAndInJson) {
  const std::string name = "\u00e9\"\\\x1b\n\u009b\U0001f600\xff\xc0\x80\xed\xa0";
  EXPECT_EQ(printable(name), "\u00e9\"\\\\x1b\\x0a\\xc2\\x9b\U0001f600\\xff\\xc0\\x80\\xed\\xa0");
  EXPECT_EQ(json_string(name), "\"\u00e9\\\"\\\\\\u001b\\u000a\\u009b\U0001f600\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\"");
}

// Every later release must read this file to these values.
TEST(Tuning, Version1LoadsWhole) {
  const tutti::plan::Costs costs = load_tuning(SOURCE_DIR "/tests/data/version1.tuning");
  int index = 0;
  for (const auto& link : {costs.shm, costs.tcp, costs.verbs}) {
    EXPECT_DOUBLE_EQ(link.latency, (index + 1.5) * 1e-6);
    EXPECT_DOUBLE_EQ(link.overhead, (index + 0.25) * 1e-6);
    EXPECT_DOUBLE_EQ(link.per_byte, 1e-9 / (index + 10));
    EXPECT_DOUBLE_EQ(link.per_reduced_byte, 1e-9 / (index + 20));
    ++index;
  }
  EXPECT_EQ(tuning_text(parse_tuning(tuning_text(costs), "")), tuning_text(costs));
}

TEST(Tuning, EditorsMakeNoDifference) {
  for (const char* contents : {"version = 1\ntcp.latency_us = 7\n", "\xef\xbb\xbfversion=1\r\n\r\ntcp.latency_us=7",
                               "# ours\n\n\tTCP.Latency_us  =  7.0  # measured\rversion = 1"}) {
    const tutti::plan::Costs costs = parse_tuning(contents, "");
    EXPECT_DOUBLE_EQ(costs.tcp.latency, 7e-6);
    EXPECT_EQ(costs.shm.latency, tutti::plan::Costs().shm.latency);
  }
}

TEST(Tuning, QuotesAndUnusualBlanksMakeNoDifference) {
  const std::string clean = tuning_text(load_tuning(SOURCE_DIR "/tests/data/version1.tuning"));
  for (const auto& [before, after] : kWrappings) {
    std::string typed;
    for (const std::string_view line : split(clean, '\n')) {
      const auto halves = split(line, '=');
      typed += text(before, halves[0], after, "=", before, halves[1], after, "\n");
    }
    EXPECT_EQ(tuning_text(parse_tuning(typed, "")), clean) << typed;
  }
}

TEST(Tuning, ABadLineIsNamed) {
  for (const auto& [line, words] : std::map<std::string, std::string>{
           {"tcp.latency_us 7", "expected name = value"},
           {"tcp.latency_us = 1,5", "expected a positive number"},
           {"tcp.latency_us = 0", "expected a positive number"},
           {"tcp.latency_us = 1e10", "expected a number from 1e-6 to 1e9"},
           {"tcp.latency_us = \uff17", "expected a positive number, such as 1.5 (character 1 of"},
           {"tcp.latency = 7", "unknown name; did you mean tcp.latency_us?"},
           {"version = 1", "already set on line 1"}}) {
    const std::string contents = "version = 1\r\n\r\n" + line;
    EXPECT_THAT([&] { parse_tuning(contents, "ours"); }, complains(text("ours line 3, \"", line, "\": ", words)));
  }
  EXPECT_THAT([] { parse_tuning("version = 2", ""); }, complains("this release reads version 1"));
  EXPECT_THAT([] { parse_tuning("version = v1", ""); }, complains("expected a number, such as 1"));
  EXPECT_THAT(
      [] {
        parse_tuning(
            "version =\xa0"
            "1",
            "");
      },
      complains("is not printable ASCII"));
  EXPECT_THAT([] { parse_tuning("", ""); }, complains("not a tuning file"));
  EXPECT_THAT([] { load_tuning("/nonexistent"); }, complains("cannot read"));
}

TEST(Tuning, APipeIsReadToItsEnd) {
  const std::string pipe = text(testing::TempDir(), "tuning-", getpid());
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_THAT([&] { load_tuning(pipe, 1ms); }, complains("has not closed it"));
  const std::jthread writer([&] {
    std::this_thread::sleep_for(20ms);
    std::ofstream out(pipe);
    out << "version = 1\n" << std::string(100000, '\n') << "tcp.latency_us = 7" << std::flush;
    std::this_thread::sleep_for(20ms);
    out << "5\n";
  });
  for (int job = 0; job < 2; ++job) EXPECT_DOUBLE_EQ(load_tuning(pipe, 10s).tcp.latency, 75e-6);
  unlink(pipe.c_str());
}

TEST(Tuning, RanksMustLoadTheSameValues) {
  const support::World world(2, "", [](int rank, auto& /*options*/, std::string& settings) {
    if (rank == 1) settings += ";TUTTI_TUNING=" SOURCE_DIR "/tests/data/version1.tuning";
  });
  for (int rank = 0; rank < 2; ++rank) EXPECT_THAT(world.init_error(rank), HasSubstr("TUTTI_TUNING is a file with"));
}

}  // namespace
