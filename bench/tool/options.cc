#include "bench/tool/options.h"

#include <getopt.h>

#include <algorithm>
#include <stdexcept>

#include "bench/tool/workload.h"
#include "lib/base/parse.h"

namespace tutti::bench {

const char* const kUsage = R"(Usage: tutti-bench COMMAND [OPTION]...
Measures Tutti. Start it with mpirun, srun or torchrun, or give --local.

Commands:
  allreduce broadcast barrier reduce reduce_scatter allgather alltoall gather scatter scan exscan
  reduce_scatterv allgatherv alltoallv gatherv scatterv
                     time one call at each size; a size is one rank's part
  latency bandwidth  time the link between rank 0 and --peer
  check              validate every collective, measure the links, and write a report
  tune               measure the cost model's parameters, and write a file for TUTTI_TUNING

Options:
  -m, --sizes MIN:MAX   bytes, such as 8:64M, or one size (default 8:4M)
  -f, --factor N        between one size and the next (default 2)
  -t, --type TYPE       int8 ... int64, uint8 ... uint64, float16, bfloat16, float32 (default), float64, bool,
                        complex64, complex128, int32_index, int64_index, float32_index, float64_index
  -o, --op OP           sum (default), prod, min, max, avg, band, bor, bxor, land, lor, lxor, minloc, maxloc
  -b, --buffers KIND    plain (default), registered, alloc, cuda
  -i, --iterations N    timed calls at each size (default: about 0.2 s of them)
  -c, --validate        check the results at each size
  -w, --rewrite         write the input again before each call, as training does
      --in-place        for allreduce
      --overlap         also time the nonblocking form around computation
      --back-to-back    time all calls together, with no barrier between them
      --root RANK       of a rooted call (default 0)
      --peer RANK       for latency and bandwidth (default 1)
      --csv, --json     in place of a table
      --output FILE     for check and tune (default tutti-check.txt, tutti.tuning); never overwritten
  -n, --local N         start N ranks on this machine
  -h, --help
  -V, --version
)";

namespace {

[[noreturn]] void refuse(const std::string& what) { throw std::invalid_argument(what); }

int number(const char* name, const char* value, int least) {
  const auto parsed = core::parse_integer(value, least, 1 << 30);
  if (!parsed) refuse(std::string(name) + " is \"" + value + "\"; it must be a number from " + std::to_string(least));
  return static_cast<int>(*parsed);
}

int choice(const std::string& name, const std::string& value, const std::vector<std::string>& words) {
  const auto found = std::ranges::find(words, core::lower(value));
  if (found != words.end()) return static_cast<int>(found - words.begin());
  std::string list;
  for (const std::string& word : words) list += " " + word;
  refuse(name + " is \"" + value + "\"; it must be one of" + list);
}

std::vector<std::string> names(const char* (*name)(int32_t)) {
  std::vector<std::string> all;
  for (int32_t value = 0; name(value); ++value) all.emplace_back(name(value));
  return all;
}

std::vector<size_t> sizes(const std::string& range, size_t factor, size_t width) {
  const size_t colon = range.find(':');
  const auto first = core::parse_size(range.substr(0, colon)), last = core::parse_size(range.substr(colon + 1));
  if (!first || !last || *first > *last)
    refuse("--sizes is \"" + range + "\"; it must be MIN:MAX, such as 8:64M, or one size");
  std::vector<size_t> all;
  for (size_t bytes = *first; bytes <= *last;
       bytes = bytes > *last / factor ? *last + 1 : std::max<size_t>(1, bytes * factor))
    if (bytes == 0 || bytes >= width) all.push_back(bytes / width * width);
  if (all.empty()) refuse("--sizes is \"" + range + "\", which is less than one element");
  return all;
}

}  // namespace

Options parse_options(int argc, char** argv) {
  static const option kLong[] = {{"sizes", 1, nullptr, 'm'},        {"factor", 1, nullptr, 'f'},
                                 {"type", 1, nullptr, 't'},         {"op", 1, nullptr, 'o'},
                                 {"buffers", 1, nullptr, 'b'},      {"iterations", 1, nullptr, 'i'},
                                 {"validate", 0, nullptr, 'c'},     {"rewrite", 0, nullptr, 'w'},
                                 {"in-place", 0, nullptr, 'P'},     {"overlap", 0, nullptr, 'O'},
                                 {"back-to-back", 0, nullptr, 'B'}, {"root", 1, nullptr, 'R'},
                                 {"peer", 1, nullptr, 'E'},         {"csv", 0, nullptr, 'C'},
                                 {"json", 0, nullptr, 'J'},         {"output", 1, nullptr, 'F'},
                                 {"local", 1, nullptr, 'n'},        {"help", 0, nullptr, 'h'},
                                 {"version", 0, nullptr, 'V'},      {}};
  Options options;
  std::string range = "8:4M";
  int factor = 2;
  opterr = 0;
  for (int letter = 0; (letter = getopt_long(argc, argv, ":m:f:t:o:b:i:cwn:hV", kLong, nullptr)) != -1;) {
    switch (letter) {
      case 'm': range = optarg; break;
      case 'f': factor = number("--factor", optarg, 2); break;
      case 't': options.dtype = choice("--type", optarg, names(tutti_dtype_name)); break;
      case 'o': options.op = choice("--op", optarg, names(tutti_op_name)); break;
      case 'b':
        options.memory = static_cast<Memory>(choice("--buffers", optarg, {"plain", "registered", "alloc", "cuda"}));
        break;
      case 'i': options.iterations = number("--iterations", optarg, 1); break;
      case 'c': options.validate = true; break;
      case 'w': options.rewrite = true; break;
      case 'P': options.in_place = true; break;
      case 'O': options.overlap = true; break;
      case 'B': options.back_to_back = true; break;
      case 'R': options.root = number("--root", optarg, 0); break;
      case 'E': options.peer = number("--peer", optarg, 1); break;
      case 'C': options.format = Format::csv; break;
      case 'J': options.format = Format::json; break;
      case 'F': options.output = optarg; break;
      case 'n': options.local = number("--local", optarg, 1); break;
      case 'h': return {"help"};
      case 'V': return {"version"};
      case ':': refuse(std::string(argv[optind - 1]) + " needs a value");
      default: refuse("there is no option " + std::string(argv[optind - 1]));
    }
  }
  if (optind + 1 != argc) refuse("give exactly one command");
  std::vector<std::string> commands = Workload::names();
  commands.insert(commands.end(), {"latency", "bandwidth", "check", "tune"});
  options.command = commands[choice("the command", argv[optind], commands)];
  if (options.memory == Memory::cuda && (options.command == "check" || options.command == "tune"))
    refuse("--buffers cuda is not for " + options.command);
  if (options.in_place && options.command != "allreduce") refuse("--in-place is for allreduce");
  if (options.back_to_back && options.rewrite)
    refuse("--back-to-back would time the rewriting too; give one of the two");
  options.sizes =
      options.command == "barrier" ? std::vector<size_t>{0} : sizes(range, factor, tutti_dtype_size(options.dtype));
  return options;
}

}  // namespace tutti::bench
