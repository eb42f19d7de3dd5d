// differential SEED STEPS PREFIX: random collectives, by a program that knows nothing of Tutti.
//
// Each rank writes PREFIX.RANK, a line for each call with a digest of all its buffers, gaps included. The files must
// not depend on what does the work. Rank 0 prints the line that the drop-in library should print at finalize.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace {

using Memory = std::vector<char>;

// The first gives the same on every rank.
std::mt19937 shared, own;
int below(size_t bound, std::mt19937& source = shared) { return static_cast<int>(source() % bound); }
template <class List>
auto& pick(List& list, std::mt19937& source = shared) {
  return list[below(std::size(list), source)];
}

// A datatype with the signature of `ints` ints, which is 1 or 2.
struct Shape {
  MPI_Datatype type;
  int ints, extent;
};

std::vector<Shape> make_shapes() {
  std::array<MPI_Datatype, 5> types{};
  const std::array ones{1, 1}, reversed{1, 0};
  MPI_Type_contiguous(2, MPI_INT, &types[0]);
  MPI_Type_vector(2, 1, 3, MPI_INT, &types[1]);
  MPI_Type_indexed(2, ones.data(), reversed.data(), MPI_INT, &types[2]);  // no gaps, yet out of order
  MPI_Type_contiguous(1, types[2], &types[3]);
  MPI_Type_create_resized(MPI_INT, 0, 12, &types[4]);
  for (MPI_Datatype& type : types) MPI_Type_commit(&type);
  return {{MPI_INT, 1, 4},   {MPI_INT, 1, 4},  {MPI_2INT, 2, 8}, {types[0], 2, 8},
          {types[1], 2, 16}, {types[2], 2, 8}, {types[3], 2, 8}, {types[4], 1, 12}};
}

// Parts of the given numbers of ints, in a shape of this rank's own choice. Scattered ones lie in any order, with gaps,
// and sometimes before the buffer's address.
struct Buffer {
  Buffer(const std::vector<int>& ints, bool scattered) : counts(ints.size()), starts(ints.size()) {
    static const std::vector<Shape> shapes = make_shapes();
    const Shape& shape = pick(shapes, own);
    std::vector<int> order(ints.size());
    std::iota(order.begin(), order.end(), 0);
    if (scattered) std::shuffle(order.begin(), order.end(), own);
    int end = 0;
    for (const int part : order) {
      starts[part] = end + (scattered ? below(3, own) : 0);
      counts[part] = ints[part] / shape.ints;
      end = starts[part] + counts[part];
    }
    memory.resize(static_cast<size_t>(end + 1) * shape.extent);
    for (size_t at = 0, state = own(); at < memory.size(); ++at)
      memory[at] = static_cast<char>((state = state * 6364136223846793005 + 1) >> 56);
    const int origin = scattered && below(4, own) == 0 ? end / 2 : 0;
    for (int& start : starts) start -= origin;
    data = memory.data() + origin * shape.extent;
    type = shape.type;
  }

  Memory memory;
  std::vector<int> counts, starts;
  char* data;
  MPI_Datatype type;
};

struct Step {
  MPI_Comm comm;
  int rank, size, root, most;
  bool in_place, varied;
  bool covered = true;
  std::string what{};
  size_t digest = 0;

  void record(const Memory& memory) {
    digest = digest * 31 + std::hash<std::string_view>{}({memory.data(), memory.size()});
  }
  // An even number for each of `parts`, and for a v form often 0.
  std::vector<int> draw_counts(int parts) const {
    std::vector<int> counts(parts, 2 * below(most));
    for (int& count : counts)
      if (varied) count = below(4) ? 2 * below(most) : 0;
    return counts;
  }
};

void barrier(Step& step) {
  step.what = "barrier";
  MPI_Barrier(step.comm);
}

void broadcast(Step& step) {
  step.what = "broadcast";
  const Buffer all(step.draw_counts(1), false);
  MPI_Bcast(all.data, all.counts[0], all.type, step.root, step.comm);
  step.record(all.memory);
}

// The calls between one part and all the parts. What does not matter on a rank is given as null.
void gather_or_scatter(Step& step) {
  const std::vector<int> ints = step.draw_counts(step.size);
  const int kind = below(3), root = step.root;
  // MPICH 4.0's own allgatherv ignores the displacement when there is one rank.
  const Buffer one({ints[step.rank]}, false), all(ints, step.varied && (kind != 0 || step.size > 1));
  step.what = std::array{"allgather", "gather", "scatter"}.at(kind);
  const bool has_all = kind == 0 || step.rank == root, in_place = has_all && step.in_place;
  void *part = in_place ? MPI_IN_PLACE : one.data, *whole = has_all ? all.data : nullptr;
  MPI_Datatype part_type = in_place ? MPI_DATATYPE_NULL : one.type, type = has_all ? all.type : MPI_DATATYPE_NULL;
  const int count = in_place ? 0 : one.counts[0], each = has_all ? all.counts[0] : 0;
  const int *counts = has_all ? all.counts.data() : nullptr, *starts = has_all ? all.starts.data() : nullptr;
  switch (kind + 3 * step.varied) {
    case 0: MPI_Allgather(part, count, part_type, whole, each, type, step.comm); break;
    case 1: MPI_Gather(part, count, part_type, whole, each, type, root, step.comm); break;
    case 2: MPI_Scatter(whole, each, type, part, count, part_type, root, step.comm); break;
    case 3: MPI_Allgatherv(part, count, part_type, whole, counts, starts, type, step.comm); break;
    case 4: MPI_Gatherv(part, count, part_type, whole, counts, starts, type, root, step.comm); break;
    default: MPI_Scatterv(whole, counts, starts, type, part, count, part_type, root, step.comm);
  }
  step.record(one.memory);
  step.record(all.memory);
}

void alltoall(Step& step) {
  step.what = "alltoall";
  const std::vector<int> matrix = step.draw_counts(step.size * step.size);
  std::vector<int> sent, received;
  const auto between = [&](int from, int to) {
    return step.in_place && from > to ? matrix[to * step.size + from] : matrix[from * step.size + to];
  };
  for (int peer = 0; peer < step.size; ++peer) {
    sent.push_back(between(step.rank, peer));
    received.push_back(between(peer, step.rank));
  }
  const Buffer in(sent, step.varied), out(received, step.varied);
  const void* source = step.in_place ? MPI_IN_PLACE : in.data;
  if (step.varied)
    MPI_Alltoallv(source, in.counts.data(), in.starts.data(), in.type, out.data, out.counts.data(), out.starts.data(),
                  out.type, step.comm);
  else
    MPI_Alltoall(source, in.counts[0], in.type, out.data, out.counts[0], out.type, step.comm);
  step.record(in.memory);
  step.record(out.memory);
}

// Small whole numbers, so that no order of reduction rounds or overflows.
template <class T>
Memory numbers(int count) {
  Memory memory(sizeof(T) * (count + 1));
  for (int index = 0; index < count; ++index) {
    const auto value =
        static_cast<T>(std::is_signed_v<T> ? (below(2, own) + 1) * (below(2, own) * 2 - 1) : below(4, own));
    std::memcpy(&memory[index * sizeof(T)], &value,
                std::is_same_v<T, long double> && __LDBL_MANT_DIG__ == 64 ? 10 : sizeof(T));
  }
  return memory;
}

void keep_first(void* in, void* inout, int* count, MPI_Datatype* /*type*/) {
  std::copy_n(static_cast<int*>(in), *count, static_cast<int*>(inout));
}

struct Operands {
  const char* name;
  MPI_Datatype type;
  Memory (*make)(int);
  std::vector<MPI_Op> ops;
  bool covered = true;
};

std::vector<Operands> make_operands() {
  MPI_Op ordered = MPI_OP_NULL;
  MPI_Op_create(keep_first, 0, &ordered);
  const std::vector<MPI_Op> real{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX},
      whole{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR};
  return {{"float", MPI_FLOAT, numbers<float>, real},
          {"double", MPI_DOUBLE, numbers<double>, real},
          {"int", MPI_INT, numbers<int>, whole},
          {"long", MPI_LONG, numbers<long>, whole},
          {"short", MPI_SHORT, numbers<short>, whole},
          {"int8", MPI_INT8_T, numbers<int8_t>, whole},
          {"unsigned", MPI_UNSIGNED, numbers<unsigned>, whole},
          {"uint16", MPI_UINT16_T, numbers<uint16_t>, whole},
          {"uint64", MPI_UINT64_T, numbers<uint64_t>, whole},
          {"byte", MPI_BYTE, numbers<uint8_t>, {MPI_BAND, MPI_BOR, MPI_BXOR}},
          {"bool", MPI_C_BOOL, numbers<bool>, {MPI_LAND, MPI_LOR}},
          {"long double", MPI_LONG_DOUBLE, numbers<long double>, real, false},
          {"minloc", MPI_2INT, numbers<int64_t>, {MPI_MINLOC, MPI_MAXLOC}, false},
          {"non-commutative", MPI_INT, numbers<int>, {ordered}, false}};
}

void reduction(Step& step) {
  static const std::vector<Operands> table = make_operands();
  const Operands& operands = pick(table);
  const int op_index = below(operands.ops.size()), kind = below(3);
  MPI_Op op = operands.ops[op_index];
  MPI_Datatype type = operands.type;
  step.what = std::array{"allreduce of ", "reduce of ", "reduce-scatter of "}.at(kind);
  step.what += operands.name + (" by op " + std::to_string(op_index));
  step.covered = operands.covered;
  const std::vector<int> counts = step.draw_counts(step.size);
  const int total = std::accumulate(counts.begin(), counts.end(), 0);
  Memory in = operands.make(total), out = operands.make(total);
  const bool receives = kind != 1 || step.rank == step.root;
#ifdef MPICH  // 4.0 can crash in its own reduce, in place at any other root
  if (kind == 1 && step.root != 0) step.in_place = false;
#endif
  const bool in_place = step.in_place && receives;
  const void* source = in_place ? MPI_IN_PLACE : in.data();
  if (kind == 0) MPI_Allreduce(source, out.data(), total, type, op, step.comm);
  if (kind == 1) MPI_Reduce(source, receives ? out.data() : nullptr, total, type, op, step.root, step.comm);
  if (kind == 2 && step.varied) MPI_Reduce_scatter(source, out.data(), counts.data(), type, op, step.comm);
  if (kind == 2 && !step.varied) MPI_Reduce_scatter_block(source, out.data(), counts[0], type, op, step.comm);
  if (kind == 2 && in_place) out.resize(out.size() / (total + 1) * counts[step.rank]);  // the rest is undefined
  step.record(in);
  step.record(out);
}

// Between the even and the odd ranks. A later communicator is likely to get this one's handle.
void across_groups(Step& step) {
  step.what = "allreduce on an intercommunicator";
  step.covered = false;
  MPI_Comm half = MPI_COMM_NULL, both = MPI_COMM_NULL;
  MPI_Comm_split(step.comm, step.rank % 2, 0, &half);
  MPI_Intercomm_create(half, 0, step.comm, 1 - step.rank % 2, 0, &both);
  Memory in = numbers<int>(9), out = numbers<int>(9);
  MPI_Allreduce(in.data(), out.data(), 9, MPI_INT, MPI_SUM, both);
  step.record(out);
  MPI_Comm_free(&half);
  MPI_Comm_free(&both);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  if (argc != 4) return MPI_Abort(MPI_COMM_WORLD, 2);
  int rank = 0, passed = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::mt19937 schedule(std::stoi(argv[1]));
  own.seed(schedule() + rank);
  const int steps = std::stoi(argv[2]);
  std::ofstream lines(argv[3] + ("." + std::to_string(rank)));

  MPI_Comm part = MPI_COMM_NULL;
  for (int number = 0; number < steps; ++number) {
    shared.seed(schedule());  // the groups of a split draw different amounts
    if (number % 50 == 0) {
      if (number) MPI_Comm_free(&part);
      MPI_Comm_split(MPI_COMM_WORLD, below(3, own) == 0, below(9, own), &part);
    }
    Step step{std::array<MPI_Comm, 8>{MPI_COMM_WORLD, MPI_COMM_WORLD, MPI_COMM_WORLD, MPI_COMM_WORLD, part, part, part,
                                      MPI_COMM_SELF}
                  .at(below(8))};
    MPI_Comm_rank(step.comm, &step.rank);
    MPI_Comm_size(step.comm, &step.size);
    step.root = below(step.size);
    step.most = below(20) ? std::array{1, 4, 4, 50, 50, 3000}.at(below(6)) : 100000;
    step.in_place = below(3) == 0;
    step.varied = below(2);
    constexpr std::array kCalls{barrier,           broadcast,         broadcast, gather_or_scatter, gather_or_scatter,
                                gather_or_scatter, gather_or_scatter, alltoall,  alltoall,          reduction,
                                reduction,         reduction,         reduction, reduction};
    (number % 50 == 49 && step.size > 1 ? across_groups : pick(kCalls))(step);
    passed += !step.covered;
    lines << number << ": " << step.what << (step.varied ? ", v" : "") << (step.in_place ? ", in place" : "") << ", "
          << step.size << " ranks, root " << step.root << ": " << step.digest << std::endl;  // shows where a run hung
  }
  MPI_Comm_free(&part);
  if (rank == 0) std::printf("expect %d collectives handled, %d passed to MPI\n", steps - passed, passed);
  return MPI_Finalize();
}
