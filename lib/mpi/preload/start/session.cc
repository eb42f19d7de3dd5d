// The back end's start, after MPI_Init, and its end, inside MPI_Finalize. All ranks use Tutti, or none does.
#include "lib/mpi/preload/start/session.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "lib/mpi/preload/abi/wrappers.h"
#include "lib/mpi/preload/collectives/collectives.h"
#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/report/interim.h"
#include "lib/mpi/preload/requests/requests.h"
#include "lib/mpi/preload/start/device.h"
#include "lib/mpi/preload/start/links.h"
#include "lib/mpi/preload/start/roll_call.h"
#include "lib/mpi/preload/watch/activity.h"

namespace tutti::preload {
namespace {

constexpr int64_t kSetUpMs = 60000;  // a firewall that drops packets must not hang the job

tutti_comm* context = nullptr;

int gather_by_mpi(const void* mine, void* all, size_t bytes, void* /*context*/ = nullptr) {
  const int count = static_cast<int>(bytes);
  return host.Allgather(mine, count, host.byte, all, count, host.byte, host.world);
}

// Whether no rank is in trouble; the first that is says why. What one rank asks for, all do.
bool agree(const std::string& trouble) {
  struct Vote {
    uint32_t passed;
    uint16_t reports, in_trouble;
  } const mine{options.passed, options.reports, !trouble.empty()};
  std::vector<Vote> votes(host.size);
  gather_by_mpi(&mine, votes.data(), sizeof mine);
  for (const Vote& vote : votes) {
    options.passed |= vote.passed;
    options.reports |= vote.reports != 0;
  }
  const auto first = std::ranges::find(votes, 1, &Vote::in_trouble) - votes.begin();
  if (first == host.rank) warn("leaving this job to MPI: " + trouble);
  return first == host.size;
}

std::string check_process() {
  if (!host.front.sees_every_wait) return "the system does not let the preload write the symbol table of MPI's library";
  if (std::string objection = objection_to_gpus(); !objection.empty()) return objection;
  return reserve_descriptors();
}

template <class Work>
std::string trouble_with(Work work) {
  try {
    return work();
  } catch (const TuttiFailure& failure) {
    return failure.message;
  } catch (const std::exception& error) {
    return std::string("cannot start: ") + error.what();
  }
}

bool start_tutti() {
  tutti_options given = TUTTI_OPTIONS_INIT;
  given.rank = host.rank;
  given.size = host.size;
  given.allgather = gather_by_mpi;
  given.idle = turn_mpi;
  given.never_sleep = 1;
  const std::string settings = default_settings();
  given.settings = settings.c_str();
  given.flags = TUTTI_CALLERS_FLOAT_MODE | TUTTI_UNORDERED_HOST_BUFFERS;
  if (!options.has_timeout) given.timeout_ms = kSetUpMs;
  const auto set_up = [&] {
    require(tutti_init(&given, &context));
    load_predefined();
    open_communicators(context);
    start_helper(context);
    return "";
  };
  const auto all_pass = [&](auto step) { return agree(trouble_with([&] { return step(context); })); };
  if (agree(trouble_with(set_up)) && all_pass(make_links) && all_pass(race_with_mpi)) {
    if (!options.has_timeout) tutti_set_timeout(context, TUTTI_NO_TIMEOUT);
    tutti_on_status(context, describe_activity, nullptr);
    return true;
  }
  stop_helper();
  tutti_destroy(std::exchange(context, nullptr));
  return false;
}

int finalize_code = kSuccess;

// The error handler runs here, since MPI cannot be called once its own MPI_Finalize has returned.
int finish(Word /*comm*/, int /*key*/, void* /*value*/, void* /*context*/) {
  uninstall();
  uint64_t handled = 0;
  if (tutti_started) {
    MpiRequest::close_all();
    stop_helper();
    count_network_bytes(nullptr);
    stop_sending_totals();
    handled = close_communicators();
    if (tutti_destroy(context) != TUTTI_OK) {  // it has printed the cause
      finalize_code = host.error_other;
      host.Comm_call_errhandler(host.world, finalize_code);
    }
  }
  if (host.rank == 0 && (options.summarizes || options.reports))
    std::fprintf(stderr, "tutti: %" PRIu64 " collectives handled, %" PRIu64 " passed to MPI\n", handled,
                 passed_to_mpi.load());
  if (options.reports)
    if (const std::string trouble = trouble_with([] { return deliver_report(), ""; }); !trouble.empty())
      warn("no report: " + trouble);
  return kSuccess;
}

void start(const Front& front) {
  if (program_is_excluded()) return;
  adopt_host(front);
  read_options();
  watch_threads();
  // The launcher turns this on for the whole job.
  const bool tolerant = host.tolerates_faults();
  if (tolerant && host.rank == 0)
    warn("leaving this job to MPI: its fault tolerance is on, and Tutti would not see a communicator revoked");
  const bool all_present = !tolerant && all_ranks_answer();
  options.reports &= all_present;
  tutti_started = all_present && agree(check_process()) && start_tutti();

  // MPI_Finalize begins by destroying these attributes, the oldest last, in whatever language it was called.
  int key = 0;
  host.Comm_create_keyval(copy_no_attribute, finish, &key, nullptr);
  host.Comm_set_attr(host.self, key, nullptr);
  host.Comm_free_keyval(&key);
  if (options.reports) {
    begin_report(context);
    if (const std::string trouble = trouble_with([] { return start_interim_reports(context), ""; }); !trouble.empty())
      warn("there will be a report only at MPI_Finalize: " + trouble);
  }
  install(Stage::start);
}

}  // namespace

int finalize() {
  const int code = host.next(ROUTE_MPI_Finalize)();
  return code != kSuccess ? code : finalize_code;
}

int abort_job(Word comm, int code) {
  report_ending(Ending::abort);
  return host.next(ROUTE_MPI_Abort)(comm, code);
}

}  // namespace tutti::preload

extern "C" TUTTI_API void tutti_pmpi_start(const Front* front) {
  if (front->route_count == ROUTES)
    tutti::preload::start(*front);
  else
    std::fputs("tutti: warning: leaving this job to MPI: libtutti-pmpi and its back end are of different releases\n",
               stderr);
}
