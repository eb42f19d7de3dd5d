// One call, or one link, at each size.
#include <algorithm>
#include <array>
#include <utility>

#include "bench/tool/commands.h"

namespace tutti::bench {
namespace {

struct Cell {
  Cell(const char* name, std::string value, bool quoted = true) : name(name), value(std::move(value)), quoted(quoted) {}
  Cell(const char* name, double number, int decimals) : name(name), value(32, 0), quoted(false) {
    value.resize(std::snprintf(value.data(), value.size(), "%.*f", decimals, number));
  }
  const char* name;
  std::string value;
  bool quoted;
};

void print(const std::vector<Cell>& row, Format format, bool first, bool last) {
  for (int header = first && format != Format::json; header >= 0; --header) {
    if (format == Format::json) std::printf(first ? "[{" : " {");
    for (const Cell& cell : row) {
      const char *shown = header ? cell.name : cell.value.c_str(), *quote = cell.quoted ? "\"" : "";
      const char* comma = &cell == row.data() ? "" : ",";
      if (format == Format::table) std::printf(cell.quoted ? " %13s" : " %10s", shown);
      if (format == Format::csv) std::printf("%s%s", comma, shown);
      if (format == Format::json) std::printf("%s\"%s\":%s%s%s", comma, cell.name, quote, shown, quote);
    }
    std::puts(format != Format::json ? "" : last ? "}]" : "},");
  }
  std::fflush(stdout);
}

std::vector<Cell> time_collective(Communicator& comm, const Options& options, size_t bytes) {
  Workload workload(comm, options, options.command, bytes);
  workload.call();
  const std::string algorithm = tutti_last_algorithm(comm.get());
  std::function<void()> rewrite;
  if (options.rewrite) rewrite = [&] { workload.write_input(); };
  const Timing time = time_calls(
      comm, options, [&] { workload.call(); }, rewrite);
  const double rate = static_cast<double>(workload.moved_bytes()) / time.average / 1e9;
  std::vector<Cell> row{{"avg_us", time.average * 1e6, 3},
                        {"min_us", time.least * 1e6, 3},
                        {"max_us", time.most * 1e6, 3},
                        {"p50_us", time.p50 * 1e6, 3},
                        {"p99_us", time.p99 * 1e6, 3},
                        {"alg_GB/s", rate, 3},
                        {"bus_GB/s", rate * workload.bus_factor(), 3},
                        {"algorithm", algorithm},
                        {"transport", transports(comm)}};
  if (options.overlap) row.emplace_back("overlap_%", 100 * overlap(comm, options, workload), 0);
  if (options.validate) {
    workload.validate();
    row.emplace_back("validation", "pass");
  }
  return row;
}

std::vector<Cell> time_link(Communicator& comm, const Options& options, size_t bytes) {
  if (options.peer >= comm.size())
    throw std::runtime_error("there is no rank " + std::to_string(options.peer) + " to be the peer");
  const int rounds = options.iterations
                         ? options.iterations
                         : static_cast<int>(std::clamp<size_t>((size_t{1} << 28) / (bytes + 1), 10, 10000));
  const Storage storage(bytes, options.memory, comm.rank());
  const auto pattern = [](size_t index) { return static_cast<std::byte>(index % 251); };
  for (size_t index = 0; comm.rank() == 0 && index < bytes; ++index) storage.on_host()[index] = pattern(index);
  storage.upload();
  double time = 1;
  std::array wrong{false};
  if (comm.rank() == 0 || comm.rank() == options.peer) {
    time = (options.command == "latency" ? ping_pong : stream)(comm, options.peer - comm.rank(), storage.data(), bytes,
                                                               rounds);
    storage.download();
    for (size_t index = 0; options.validate && index < bytes; ++index)
      wrong[0] |= storage.on_host()[index] != pattern(index);
  }
  comm.allreduce(wrong, TUTTI_LOR);
  if (wrong[0]) throw std::runtime_error("a message of " + std::to_string(bytes) + " bytes arrived changed");
  std::vector<Cell> row{{"avg_us", time * 1e6, 3},
                        {"GB/s", static_cast<double>(bytes) / time / 1e9, 3},
                        {"transport", tutti_transport(comm.get(), options.peer)}};
  if (options.validate) row.emplace_back("validation", "pass");
  return row;
}

}  // namespace

void sweep(Communicator& comm, const Options& options) {
  static constexpr std::array kMemory{"plain", "registered", "alloc", "cuda"};
  if (options.memory == Memory::cuda) comm.set_stream(nullptr);
  if (comm.rank() == 0 && options.format == Format::table)
    std::printf("# Tutti %s: %s, %d ranks, %s %s, %s buffers%s\n", tutti_version(), options.command.c_str(),
                comm.size(), tutti_dtype_name(options.dtype), tutti_op_name(options.op),
                kMemory.at(static_cast<size_t>(options.memory)), options.rewrite ? ", rewritten" : "");
  const bool link = options.command == "latency" || options.command == "bandwidth";
  for (const size_t& bytes : options.sizes) {
    std::vector<Cell> row = (link ? time_link : time_collective)(comm, options, bytes);
    row.insert(row.begin(), {"bytes", std::to_string(bytes), false});
    if (comm.rank() == 0) print(row, options.format, &bytes == &options.sizes.front(), &bytes == &options.sizes.back());
  }
}

}  // namespace tutti::bench
