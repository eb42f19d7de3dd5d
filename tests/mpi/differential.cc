// differential SEED STEPS PREFIX: random collectives, by a program that knows nothing of Tutti.
//
// Each rank writes PREFIX.RANK, a line for each call with a digest of all its buffers, gaps included. The files must
// not depend on what does the work. Rank 0 prints the line that the preload should print at finalize.
//
// With BLOCKING in the environment, the same calls are all made in their plain blocking form. That is the reference,
// since the MPIs' own nonblocking and persistent forms have faults with derived datatypes. Where the MPIs only usually
// leave something alone, the reference puts it back, so that Tutti always must.
#include <cfenv>
#include <cmath>
#include <complex>
#include <cstring>
#include <fstream>

#include "tests/mpi/forms.h"

namespace {

void barrier(Step& step) {
  step.what = "barrier";
  USUAL(Barrier, barrier, step.comm);
}

void broadcast(Step& step) {
  step.what = "broadcast";
  Buffer all(step.draw_counts(1), false);
  step.buffers = {&all.memory};
  CALL(Bcast, bcast, all.data, all.counts.at(0), all.type, step.root);
  step.record(all.memory);
}

// As so many items, or as one huge item, or as plain ints.
void broadcast_any_type(Step& step) {
  step.what = "broadcast of a nested type";
  MPI_Datatype item = draw_type(1 + below(3)), whole = MPI_DATATYPE_NULL;
  int bytes = 0;
  MPI_Aint lower = 0, extent = 0;
  MPI_Type_size(item, &bytes);
  MPI_Type_get_extent(item, &lower, &extent);
  const int count = 1 + below(1 + std::min<MPI_Aint>(step.most * 8 / bytes, (16 << 20) / extent)), way = below(3, own);
  MPI_Type_contiguous(count, item, &whole);
  MPI_Type_commit(&item);
  MPI_Type_commit(&whole);
  Memory memory = noise(count * extent);
  step.buffers = {&memory};
  CALL(Bcast, bcast, memory.data(), (std::array{count, 1, count * (bytes / 4)}.at(way)),
       (std::array<MPI_Datatype, 3>{item, whole, MPI_INT}.at(way)), step.root);
  step.record(memory);
  MPI_Type_free(&item);
  MPI_Type_free(&whole);
}

// As BLACS does it: a block of a matrix, with a type that is made for the call, and each rank's own leading dimension.
void broadcast_block(Step& step) {
  step.what = "broadcast of a block";
  const int wide = below(2), columns = below(5), rows = below(5), leading = rows + below(3, own);
  MPI_Datatype block = MPI_DATATYPE_NULL;
  MPI_Type_vector(columns, rows, leading, wide ? MPI_INT64_T : MPI_SHORT, &block);
  MPI_Type_commit(&block);
  Memory memory = noise(2 * 8 * columns * leading + 1);
  step.buffers = {&memory};
  const int count = 1 + below(2);
  CALL(Bcast, bcast, memory.data(), count, block, step.root);
  step.record(memory);
  MPI_Type_free(&block);
}

// The calls between one part and all the parts. What does not matter on a rank is given as null.
void gather_or_scatter(Step& step) {
  const Numbers ints = step.draw_counts(step.size);
  const int kind = below(3), root = step.root;
  // MPICH 4.0's own allgatherv ignores the displacement when there is one rank.
  Buffer one({ints.at(step.rank)}, false), all(ints, step.varied && (kind != 0 || step.size > 1));
  step.what = std::array{"allgather", "gather", "scatter"}.at(kind);
  step.buffers = {&one.memory, &all.memory};
  const bool has_all = kind == 0 || step.rank == root, in_place = has_all && step.in_place;
  void *part = in_place ? MPI_IN_PLACE : one.data, *whole = has_all ? all.data : nullptr;
  MPI_Datatype part_type = in_place ? MPI_DATATYPE_NULL : one.type, type = has_all ? all.type : MPI_DATATYPE_NULL;
  const int count = in_place ? 0 : one.counts.at(0), each = has_all ? all.counts.at(0) : 0;
  all.counts.absent = all.starts.absent = !has_all;
  switch (kind + 3 * step.varied) {
    case 0: CALL(Allgather, allgather, part, count, part_type, whole, each, type); break;
    case 1: CALL(Gather, gather, part, count, part_type, whole, each, type, root); break;
    case 2: CALL(Scatter, scatter, whole, each, type, part, count, part_type, root); break;
    case 3: CALL(Allgatherv, allgatherv, part, count, part_type, whole, all.counts, all.starts, type); break;
    case 4: CALL(Gatherv, gatherv, part, count, part_type, whole, all.counts, all.starts, type, root); break;
    default: CALL(Scatterv, scatterv, whole, all.counts, all.starts, type, part, count, part_type, root);
  }
  step.record(one.memory);
  step.record(all.memory);
}

void alltoall(Step& step) {
  const bool mixed = step.varied && below(2);
  step.what = mixed ? "alltoallw" : "alltoall";
  const Numbers matrix = step.draw_counts(step.size * step.size);
  std::vector<int> sent, received;
  const auto between = [&](int from, int to) {
    return matrix.at(step.in_place && from > to ? to * step.size + from : from * step.size + to);
  };
  for (int peer = 0; peer < step.size; ++peer) {
    sent.push_back(between(step.rank, peer));
    received.push_back(between(peer, step.rank));
  }
  // Open MPI's own alltoallw misreads the displacement when there is one rank.
  const bool scattered = step.varied && (!mixed || step.size > 1);
  Buffer in(sent, scattered, mixed), out(received, scattered, mixed);
  step.buffers = {&in.memory, &out.memory};
  const void* source = step.in_place ? MPI_IN_PLACE : in.data;
  if (mixed)
    CALL(Alltoallw, alltoallw, source, in.counts, in.starts, in.types.data(), out.data, out.counts, out.starts,
         out.types.data());
  else if (step.varied)
    CALL(Alltoallv, alltoallv, source, in.counts, in.starts, in.type, out.data, out.counts, out.starts, out.type);
  else
    CALL(Alltoall, alltoall, source, in.counts.at(0), in.type, out.data, out.counts.at(0), out.type);
  step.record(in.memory);
  step.record(out.memory);
}

// What the floats of a reduction are. In each case, the order in which ranks are combined makes no difference.
struct Flavor {
  enum { kPlain, kSomeNans, kAllNans, kZeros, kInexact } kind = kPlain;
  uint32_t payload = 0;
  bool multiplies = false;
  int rank = 0, size = 0;
} flavor;

template <class T>
T draw_float(T whole) {
  const bool some = below(4, own) == 0;
  if (flavor.kind == Flavor::kZeros) return some ? whole : whole * 0;
  if (flavor.kind == Flavor::kAllNans || (flavor.kind == Flavor::kSomeNans && some)) {
    T nan = std::numeric_limits<T>::quiet_NaN();
    std::memcpy(&nan, &flavor.payload, 2);
    return nan;
  }
  if (flavor.kind != Flavor::kInexact) return whole;
  // Only the first and the last rank have operands that round.
  if (flavor.rank == 0) return whole / 3;
  return flavor.rank == flavor.size - 1 ? whole / 7000 : flavor.multiplies;
}

// Usually small whole numbers, so that no order of reduction rounds or overflows.
template <class T>
void put_number(char* place) {
  auto value = static_cast<T>(std::is_signed_v<T> ? (below(2, own) + 1) * (below(2, own) * 2 - 1) : below(4, own));
  if constexpr (std::is_floating_point_v<T>) value = draw_float(value);
  std::memcpy(place, &value, sizeof(T));
}
template <class T>
void put_complex(char* place) {
  put_number<T>(place);
  put_number<T>(place + sizeof(T));
}
template <class T>
void put_pair(char* place) {
  put_number<T>(place);
  put_number<unsigned>(place + std::max(sizeof(T), sizeof(int)));
}
void keep_noise(char* /*place*/) {}

// The padding of a long double is undefined. A complex product, and a tie of zeros, may give either zero.
template <class T>
void normalise(Memory& memory, size_t stride, bool any_zero) {
  constexpr size_t kBytes = std::numeric_limits<T>::digits == 64 ? 10 : sizeof(T);
  for (size_t at = 0; at < memory.size(); at += stride) {
    T value = 0;
    std::memcpy(&value, &memory[at], sizeof value);
    const size_t kept = any_zero && value == 0 ? 0 : kBytes;
    std::fill_n(memory.data() + at + kept, sizeof value - kept, 0);
  }
}

// x -> a x + b, with a gap. Composing such maps is associative, and does not commute.
struct Map {
  unsigned a, gap, b;
};
void compose(void* in, void* inout, int* count, MPI_Datatype* /*type*/) {
  for (Map *first = static_cast<Map*>(in), *then = static_cast<Map*>(inout); first != static_cast<Map*>(in) + *count;
       ++first, ++then) {
    then->b += then->a * first->b;
    then->a *= first->a;
  }
}
void keep_first(void* in, void* inout, int* count, MPI_Datatype* /*type*/) {
  std::copy_n(static_cast<int*>(in), *count, static_cast<int*>(inout));
}
// The first element is the score of the whole vector.
void keep_best(void* in, void* inout, int* count, MPI_Datatype* type) {
  if (*count && *static_cast<int*>(in) <= *static_cast<int*>(inout)) keep_first(in, inout, count, type);
}
void add_triples(void* in, void* inout, int* count, MPI_Datatype* /*type*/) {
  for (int index = 0; index < 3 * *count; ++index)
    static_cast<unsigned*>(inout)[index] += static_cast<unsigned*>(in)[index];
}

struct Operands {
  const char* name;
  MPI_Datatype type;
  void (*put)(char*);
  std::vector<MPI_Op> ops;
  void (*normalise)(Memory&, size_t, bool) = nullptr;  // if it has floats
  size_t float_stride = 0;
  bool by_user = false;
  int most = 50000;

  MPI_Aint extent() const {
    MPI_Aint lower = 0, bytes = 0;
    return MPI_Type_get_extent(type, &lower, &bytes), bytes;
  }
  Memory make(int count) const {
    const MPI_Aint bytes = extent();
    Memory memory = noise(bytes * (count + 1));
    for (int index = 0; index <= count; ++index) put(&memory[index * bytes]);
    return memory;
  }
};

std::vector<Operands> make_operands() {
  std::array<MPI_Op, 4> by_user{};
  MPI_Op_create(keep_first, 0, &by_user[0]);
  MPI_Op_create(compose, 0, &by_user[1]);
  MPI_Op_create(add_triples, 1, &by_user[2]);
  MPI_Op_create(keep_best, 0, &by_user[3]);
  MPI_Datatype map = MPI_DATATYPE_NULL, triple = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_UNSIGNED, &map);
  MPI_Type_contiguous(3, MPI_UNSIGNED, &triple);
  MPI_Type_commit(&map);
  MPI_Type_commit(&triple);
  const std::vector<MPI_Op> real{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX}, field{MPI_SUM, MPI_PROD},
      located{MPI_MINLOC, MPI_MAXLOC},
      whole{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR};
  return {{"float", MPI_FLOAT, put_number<float>, real, normalise<float>, 4},
          {"double", MPI_DOUBLE, put_number<double>, real, normalise<double>, 8},
          {"int", MPI_INT, put_number<int>, whole},
          {"long", MPI_LONG, put_number<long>, whole},
          {"short", MPI_SHORT, put_number<short>, whole},
          {"int8", MPI_INT8_T, put_number<int8_t>, whole},
          {"unsigned", MPI_UNSIGNED, put_number<unsigned>, whole},
          {"uint16", MPI_UINT16_T, put_number<uint16_t>, whole},
          {"uint64", MPI_UINT64_T, put_number<uint64_t>, whole},
          {"byte", MPI_BYTE, put_number<uint8_t>, {MPI_BAND, MPI_BOR, MPI_BXOR}},
          {"bool", MPI_C_BOOL, put_number<bool>, {MPI_LAND, MPI_LOR, MPI_LXOR}},
          {"Fortran's integer", MPI_INTEGER, put_number<int>, real},
          {"Fortran's double", MPI_DOUBLE_PRECISION, put_number<double>, real, normalise<double>, 8},
          {"long double", MPI_LONG_DOUBLE, put_number<long double>, real, normalise<long double>, 16},
          {"float complex", MPI_C_FLOAT_COMPLEX, put_complex<float>, field, normalise<float>, 4},
          {"double complex", MPI_C_DOUBLE_COMPLEX, put_complex<double>, field, normalise<double>, 8},
          {"long complex", MPI_C_LONG_DOUBLE_COMPLEX, put_complex<long double>, field, normalise<long double>, 16},
          {"int and int", MPI_2INT, put_pair<int>, located},
          {"float and int", MPI_FLOAT_INT, put_pair<float>, located, normalise<float>, 8},
          {"double and int", MPI_DOUBLE_INT, put_pair<double>, located, normalise<double>, 16},
          {"long and int", MPI_LONG_INT, put_pair<long>, located},
          {"short and int", MPI_SHORT_INT, put_pair<short>, located},
          {"two of Fortran's doubles", MPI_2DOUBLE_PRECISION, put_complex<double>, located, normalise<double>, 8},
          {"int, ordered", MPI_INT, keep_noise, {by_user[0]}, nullptr, 0, true},
          {"int, best vector", MPI_INT, keep_noise, {by_user[3]}, nullptr, 0, true, 10000},
          {"maps, ordered", map, keep_noise, {by_user[1]}, nullptr, 0, true},
          {"triples", triple, keep_noise, {by_user[2]}, nullptr, 0, true}};
}

// `before`, with only the data of the first items of `after`.
Memory overlay(Memory before, const Memory& after, int items, MPI_Datatype type) {
  Memory packed(after.size());
  int end = 0, position = 0;
  MPI_Pack(after.data(), items, type, packed.data(), static_cast<int>(packed.size()), &end, MPI_COMM_SELF);
  if (items) MPI_Unpack(packed.data(), end, &position, before.data(), items, type, MPI_COMM_SELF);
  return before;
}

// The MPIs' min and max of a NaN and a number, or of two zeros, depend on the order; so does a complex product's
// rounding.
Flavor draw_flavor(const Step& step, const Operands& operands, MPI_Op op) {
  const bool complex = operands.ops.size() == 2, locates = op == MPI_MINLOC || op == MPI_MAXLOC;
  std::vector kinds{Flavor::kPlain};
  if (locates) kinds.push_back(Flavor::kZeros);
  if (op == MPI_MIN || op == MPI_MAX) kinds.push_back(Flavor::kAllNans);
  if (op == MPI_SUM || op == MPI_PROD) kinds.insert(kinds.end(), {Flavor::kSomeNans, Flavor::kZeros});
  if (op == MPI_SUM || (op == MPI_PROD && !complex)) kinds.push_back(Flavor::kInexact);
  return {pick(kinds), 1U + below(0xffff), op == MPI_PROD, step.rank, step.size};
}

void reduction(Step& step) {
  enum { kAllreduce, kReduce, kScatter, kScan, kExscan };
  static const std::vector<Operands> table = make_operands();
  const Operands& operands = pick(table);
  const int op_index = below(operands.ops.size()), kind = below(5);
  MPI_Op op = operands.ops[op_index];
  MPI_Datatype type = operands.type;
  step.what = std::array{"allreduce of ", "reduce of ", "reduce-scatter of ", "scan of ", "exscan of "}.at(kind);
  step.what += operands.name + (" by op " + std::to_string(op_index));
  step.most = std::min(step.most, operands.most);
  const Numbers counts = step.draw_counts(step.size);
  const int total = std::accumulate(counts.begin(), counts.end(), 0);
  int item_bytes = 0;
  MPI_Type_size(type, &item_bytes);
  step.covered = !operands.by_user || (kind != kScatter && total * item_bytes <= (256 << 10) / step.size);
  if (!step.covered) step.form = kBlocking;  // as in the run that this is compared with
  flavor = draw_flavor(step, operands, op);
  const int rounding = std::array{FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}.at(below(4));
  step.what += ", flavor " + std::to_string(flavor.kind) + ", rounding " + std::to_string(rounding);
  Memory in = operands.make(total), out = operands.make(total);
  const Memory before = out;
  step.buffers = {&in, &out};
  const bool receives = kind != kReduce || step.rank == step.root;
#ifdef MPICH  // 4.0 can crash in its own reduce, in place at any other root
  if (kind == kReduce && step.root != 0) step.in_place = false;
#endif
  const bool in_place = step.in_place && receives;
  const void* source = in_place ? MPI_IN_PLACE : in.data();
  std::fenv_t usual;
  std::fegetenv(&usual);
  std::fesetround(rounding);
  if (flavor.kind == Flavor::kAllNans) fedisableexcept(FE_INVALID);  // the MPIs' comparisons raise it
  if (kind == kAllreduce) CALL(Allreduce, allreduce, source, out.data(), total, type, op);
  if (kind == kReduce) CALL(Reduce, reduce, source, receives ? out.data() : nullptr, total, type, op, step.root);
  if (kind == kScan) CALL(Scan, scan, source, out.data(), total, type, op);
  if (kind == kExscan) CALL(Exscan, exscan, source, out.data(), total, type, op);
  if (kind == kScatter && step.varied) CALL(Reduce_scatter, reduce_scatter, source, out.data(), counts, type, op);
  if (kind == kScatter && !step.varied)
    CALL(Reduce_scatter_block, reduce_scatter_block, source, out.data(), counts.at(0), type, op);
  std::fesetenv(&usual);

  const int results = kind == kScatter                                   ? counts.at(step.rank)
                      : !receives || (kind == kExscan && step.rank == 0) ? 0
                                                                         : total;
  if (std::getenv("BLOCKING") || !step.covered) out = overlay(before, out, results, type);
  if (operands.normalise) operands.normalise(out, operands.float_stride, operands.ops.size() == 2 && op != MPI_SUM);
  if (operands.normalise) operands.normalise(in, operands.float_stride, false);
  step.record(in);
  step.record(out);
}

// Between the even and the odd ranks. A later communicator is likely to get this one's handle.
void across_groups(Step& step) {
  step.what = "allreduce on an intercommunicator";
  step.covered = false;
  MPI_Comm half = MPI_COMM_NULL, parent = step.comm;
  MPI_Comm_split(parent, step.rank % 2, 0, &half);
  MPI_Intercomm_create(half, 0, parent, 1 - step.rank % 2, 0, &step.comm);
  std::array<int, 2> in{below(99, own), below(99, own)}, out{};
  MPI_Allreduce(in.data(), out.data(), 2, MPI_INT, MPI_SUM, step.comm);
  step.calls = 1;
  step.digest = out[0] * 1000 + out[1];
  MPI_Comm_free(&half);
  MPI_Comm_free(&step.comm);
}

}  // namespace

int main(int argc, char** argv) {
  WITH_TRAPS(MPI_Init(&argc, &argv));
  if (argc != 4) return MPI_Abort(MPI_COMM_WORLD, 2);
  int rank = 0, handled = 0, passed = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::mt19937 schedule(std::stoi(argv[1]));
  const int steps = std::stoi(argv[2]);
  const bool all_forms = !std::getenv("BLOCKING");
  std::ofstream lines(argv[3] + ("." + std::to_string(rank)));

  MPI_Comm part = MPI_COMM_NULL;
  for (int number = 0; number < steps; ++number) {
    shared.seed(schedule());  // the groups of a split, and the forms, draw different amounts
    own.seed(schedule() + rank);
    if (number % 50 == 0) {
      if (number) MPI_Comm_free(&part);
      const int color = below(3, own) == 0;
      MPI_Comm_split(MPI_COMM_WORLD, color, below(9, own), &part);
    }
    Step step{std::array<MPI_Comm, 8>{MPI_COMM_WORLD, MPI_COMM_WORLD, MPI_COMM_WORLD, MPI_COMM_WORLD, part, part, part,
                                      MPI_COMM_SELF}
                  .at(below(8))};
    MPI_Comm_rank(step.comm, &step.rank);
    MPI_Comm_size(step.comm, &step.size);
    step.root = below(step.size);
    step.most = below(20) ? std::array{1, 4, 4, 50, 50, 3000}.at(below(6)) : 300000;
    step.in_place = below(3) == 0;
    step.varied = below(2);
    step.large = below(3, own) == 0 && all_forms;
    step.form = std::array{kBlocking, kBlocking, kNonblocking, kPersistent}.at(below(4) * all_forms);
    constexpr std::array kCalls{
        barrier,           broadcast,         broadcast_block,   broadcast_any_type, broadcast_any_type,
        gather_or_scatter, gather_or_scatter, gather_or_scatter, alltoall,           alltoall,
        reduction,         reduction,         reduction,         reduction,          reduction,
        reduction};
    (number % 50 == 49 && step.size > 1 ? across_groups : pick(kCalls))(step);
    (step.covered ? handled : passed) += step.calls;
    lines << number << ": " << step.what << (step.varied ? ", v" : "") << (step.in_place ? ", in place" : "") << ", "
          << step.size << " ranks, root " << step.root << ": " << step.digest << std::endl;  // shows where a run hung
  }
  MPI_Comm_free(&part);
  if (rank == 0) std::printf("expect %d collectives handled, %d passed to MPI\n", handled, passed);
  return MPI_Finalize();
}
