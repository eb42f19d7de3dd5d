#include "lib/mpi/preload/datatypes/datatypes.h"

#include <climits>
#include <mutex>

#include "lib/mpi/preload/datatypes/predefined.h"
#include "lib/mpi/preload/datatypes/user_op.h"
#include "lib/mpi/preload/errors.h"

namespace tutti::preload {
namespace {

using SharedLayout = std::shared_ptr<const TypeLayout>;

// In the order that both families number them.
enum class Combiner {
  named,
  dup,
  contiguous,
  vector,
  hvector_integer,
  hvector,
  indexed,
  hindexed_integer,
  hindexed,
  indexed_block,
  struct_integer,
  structure,
  subarray,
  darray,
  f90_real,
  f90_complex,
  f90_integer,
  resized,
  hindexed_block,
  value_index
};

struct Envelope {
  Combiner combiner;
  ptrdiff_t integers = 0, addresses = 0, large = 0, types = 0;

  explicit Envelope(Handle type) {
    int number = 0;
    if (host.Type_get_envelope_c.address)
      host.Type_get_envelope_c(type, &integers, &addresses, &large, &types, &number);
    else  // each int fills the start of its zero
      host.Type_get_envelope(type, &integers, &addresses, &types, &number);
    combiner = static_cast<Combiner>(number - host.first_combiner);
  }

  bool from_fortran_kind() const { return combiner >= Combiner::f90_real && combiner <= Combiner::f90_integer; }
  // Such a type has no parts to read, and must not be freed.
  bool predefined() const {
    return combiner == Combiner::named || combiner == Combiner::value_index || from_fortran_kind();
  }
};

void free_if_derived(Handle type) {
  if (!find_predefined(type) && !Envelope(type).predefined()) host.Type_free(&type);
}

struct FreeType {
  void operator()(const Handle* type) const { free_if_derived(*type); }
};
// A type that MPI_Type_get_contents gave. In Open MPI that is a whole copy, and so it is freed as early as can be.
using Owner = std::unique_ptr<const Handle, FreeType>;

// Open MPI does not show that two parts of a type are the same, so reading can take exponentially longer than making.
// The work is counted in arguments of constructors.
struct Budget {
  static constexpr ptrdiff_t kForEachType = 64;
  struct Spent {};

  ptrdiff_t work = 1 << 22;
  int levels = 64;
};

SharedLayout read_layout(Handle type, Budget& budget, Owner owner = {});

// The arguments of a type's constructor, to be taken in their order. A large-count constructor keeps its counts and
// displacements in a list of their own.
class Arguments {
 public:
  // A type may have any number of blocks, but then nothing can be read after it.
  Arguments(Handle type, const Envelope& envelope, Budget& budget, Owner owner) : large_(envelope.large > 0) {
    budget.work -= envelope.types * Budget::kForEachType;
    if (budget.work < 0 || budget.levels == 0 || envelope.large > INT_MAX) throw Budget::Spent{};
    integers_.resize(envelope.integers + 1);
    wide_.resize(envelope.addresses + envelope.large + 1);
    std::vector<Handle> given(envelope.types + 1), handles(envelope.types);
    std::vector<Owner> owners(envelope.types);
    if (host.Type_get_contents_c.address)
      host.Type_get_contents_c(type, envelope.integers, envelope.addresses, envelope.large, envelope.types,
                               integers_.data(), wide_.data(), wide_.data() + envelope.addresses, given.data());
    else
      host.Type_get_contents(type, envelope.integers, envelope.addresses, envelope.types, integers_.data(),
                             wide_.data(), given.data());
    for (ptrdiff_t index = 0; index < envelope.types; ++index)
      owners[index].reset(&(handles[index] = host.load(given.data(), index)));
    owner.reset();
    --budget.levels;
    for (ptrdiff_t index = 0; index < envelope.types; ++index)
      types.push_back(read_layout(handles[index], budget, std::move(owners[index])));
    ++budget.levels;
    budget.work -= std::ssize(integers_) + std::ssize(wide_);
  }

  using List = std::vector<ptrdiff_t>;
  List integers(ptrdiff_t count) { return take(integers_, next_integer_, count); }
  List addresses(ptrdiff_t count) { return take(wide_, next_wide_, count); }
  List counts(ptrdiff_t count) { return large_ ? addresses(count) : integers(count); }
  ptrdiff_t integer() { return integers(1)[0]; }
  ptrdiff_t count() { return counts(1)[0]; }

  // The same with no copy, for lists that may be long. They last as long as what move_to() moves.
  Numbers view_addresses(ptrdiff_t count) { return {&wide_[std::exchange(next_wide_, next_wide_ + count)], true}; }
  Numbers view_counts(ptrdiff_t count) {
    return large_ ? view_addresses(count) : Numbers{&integers_[std::exchange(next_integer_, next_integer_ + count)]};
  }
  void move_to(BlockTable& table) {
    table.integers = std::move(integers_);
    table.wide = std::move(wide_);
  }

  std::vector<SharedLayout> types;

 private:
  template <class T>
  static List take(const std::vector<T>& from, ptrdiff_t& next, ptrdiff_t count) {
    next += count;
    return {from.begin() + next - count, from.begin() + next};
  }

  std::vector<int> integers_;
  List wide_;
  bool large_;
  ptrdiff_t next_integer_ = 0, next_wide_ = 0;
};

SharedLayout row(const SharedLayout& item, ptrdiff_t first, ptrdiff_t count, ptrdiff_t stride) {
  auto layout = std::make_shared<TypeLayout>();
  layout->append(item, first * stride, count, stride);
  return layout;
}

void read_blocks(TypeLayout& layout, Arguments& arguments, Combiner combiner) {
  using enum Combiner;
  constexpr size_t kMostRuns = 1 << 14;
  const bool one_length = combiner == indexed_block || combiner == hindexed_block;
  const bool in_items = combiner == indexed || combiner == indexed_block;
  const ptrdiff_t count = arguments.count();
  BlockTable blocks{.count = static_cast<size_t>(count),
                    .lengths = arguments.view_counts(one_length ? 1 : count),
                    .starts = in_items ? arguments.view_counts(count) : arguments.view_addresses(count),
                    .one_length = one_length,
                    .unit = in_items ? arguments.types[0]->extent : 1,
                    .item = arguments.types[0]};
  const bool one_type = arguments.types.size() == 1;
  for (size_t block = 0; block < blocks.count; ++block) {
    const SharedLayout& item = arguments.types[one_type ? 0 : block];
    layout.append(item, blocks.offset(block), blocks.length(block), item->extent);
    if (one_type && layout.runs.size() > kMostRuns) {
      arguments.move_to(blocks);
      return layout.adopt(std::move(blocks));
    }
  }
}

// Builds an array from its fastest dimension outwards. `select` gives the chosen part of one dimension.
template <class Select>
void read_array(TypeLayout& layout, SharedLayout item, const Arguments::List& sizes, ptrdiff_t order, Select select) {
  ptrdiff_t stride = item->extent;
  for (size_t step = 0; step < sizes.size(); ++step) {
    const size_t dimension = order == host.order_c ? sizes.size() - 1 - step : step;
    item = select(item, dimension, stride);
    stride *= sizes[dimension];
  }
  layout.append(item, 0, 1, 0);
}

void read_subarray(TypeLayout& layout, Arguments& arguments) {
  const ptrdiff_t dimensions = arguments.integer();
  const auto sizes = arguments.counts(dimensions), counts = arguments.counts(dimensions),
             starts = arguments.counts(dimensions);
  read_array(layout, arguments.types[0], sizes, arguments.integer(),
             [&](const SharedLayout& item, size_t dimension, ptrdiff_t stride) {
               return row(item, starts[dimension], counts[dimension], stride);
             });
}

// Every distribution is cyclic, with some size of block. The grid of processes is always in C's order.
void read_distributed_array(TypeLayout& layout, Arguments& arguments) {
  const auto head = arguments.integers(3);
  const ptrdiff_t rank = head[1], dimensions = head[2];
  const auto sizes = arguments.counts(dimensions), ways = arguments.integers(dimensions),
             blocks = arguments.integers(dimensions), grid = arguments.integers(dimensions);
  const auto select = [&](const SharedLayout& item, size_t dimension, ptrdiff_t stride) {
    ptrdiff_t place = rank, block = blocks[dimension];
    for (size_t later = dimension + 1; later < grid.size(); ++later) place /= grid[later];
    const ptrdiff_t size = sizes[dimension], processes = grid[dimension];
    if (ways[dimension] == host.distribute_none ||
        (ways[dimension] == host.distribute_block && block == host.default_distribution))
      block = (size + processes - 1) / processes;
    if (block == host.default_distribution) block = 1;
    const ptrdiff_t first = place % processes * block, period = processes * block;
    const ptrdiff_t full = first + block > size ? 0 : (size - first - block) / period + 1, rest = first + full * period;
    auto chosen = std::make_shared<TypeLayout>();
    chosen->append(row(item, first, block, stride), 0, full, period * stride);
    if (rest < size) chosen->append(item, rest * stride, size - rest, stride);
    return chosen;
  };
  read_array(layout, arguments.types[0], sizes, arguments.integer(), select);
}

void read_derived(TypeLayout& layout, Arguments arguments, Combiner combiner) {
  using enum Combiner;
  const auto& types = arguments.types;
  switch (combiner) {
    case dup:
    case resized: return layout.append(types[0], 0, 1, 0);
    case contiguous: return layout.append(types[0], 0, arguments.count(), types[0]->extent);
    case vector:
    case hvector:
    case hvector_integer: {
      const ptrdiff_t blocks = arguments.count(), length = arguments.count();
      const ptrdiff_t stride = combiner == vector ? arguments.count() * types[0]->extent : arguments.addresses(1)[0];
      return layout.append(row(types[0], 0, length, types[0]->extent), 0, blocks, stride);
    }
    case subarray: return read_subarray(layout, arguments);
    case darray: return read_distributed_array(layout, arguments);
    case value_index:
      layout.append(types[0], 0, 1, 0);
      layout.append(types[1], layout.true_extent - types[1]->extent, 1, 0);
      layout.element = nullptr;
      return;
    default: return read_blocks(layout, arguments, combiner);
  }
}

// Gives the size.
size_t measure(Handle type, TypeLayout& layout) {
  ptrdiff_t lower = 0;
  size_t size = 0;
  host.Type_size_x(type, &size);
  host.Type_get_extent_x(type, &lower, &layout.extent);
  host.Type_get_true_extent_x(type, &layout.true_lower, &layout.true_extent);
  return size;
}

SharedLayout read_layout(Handle type, Budget& budget, Owner owner) {
  if (const Predefined* known = find_predefined(type)) return known->shared_layout();
  auto layout = std::make_shared<TypeLayout>();
  const size_t size = measure(type, *layout);
  if (size == 0) return layout;
  const Envelope envelope(type);
  if (envelope.combiner == Combiner::named || envelope.from_fortran_kind())
    layout->append({0, 1, 0, size});
  else if (envelope.combiner <= Combiner::value_index)
    read_derived(*layout, Arguments(type, envelope, budget, std::move(owner)), envelope.combiner);
  if (envelope.from_fortran_kind())
    layout->element = same_number(
        static_cast<Number>(static_cast<int>(envelope.combiner) - static_cast<int>(Combiner::f90_real)), size);
  if (layout->size() != size) throw Budget::Spent{};
  return layout;
}

// Other ranks cannot know that this one's type is hard to read, so the call stays Tutti's.
SharedLayout read_or_leave_opaque(Handle type) {
  auto opaque = std::make_shared<TypeLayout>();
  const size_t size = measure(type, *opaque);
  // MPI_Pack counts in ints. Moving so much takes long anyway.
  Budget budget = size > INT_MAX ? Budget{static_cast<ptrdiff_t>(size / 4), 1024} : Budget{};
  try {
    return read_layout(type, budget);
  } catch (const Budget::Spent&) {
    if (size > INT_MAX)
      throw TuttiFailure{TUTTI_ERR_ARGUMENT, "a datatype is too intricate to read, and too large to pack"};
  }
  opaque->opaque = type;
  opaque->ends = {size};
  return opaque;
}

// An opaque layout needs its type for as long as a call uses it.
SharedLayout for_a_call(const SharedLayout& layout) {
  if (!layout->opaque) return layout;
  hold_type(layout->opaque);
  return {layout.get(), [layout](const TypeLayout* /*same*/) { release_type(layout->opaque); }};
}

// BLACS and its like make a vector of numbers for each call. Such a layout is remembered by its measures, which is far
// less work than an attribute. Null for any other type.
SharedLayout vector_of_numbers(Handle type) {
  const Envelope envelope(type);
  if (envelope.combiner != Combiner::vector || envelope.large) return nullptr;
  std::array<int, 3> measures{};
  Handle inner = 0;
  host.Type_get_contents(type, 3, 0, 1, measures.data(), nullptr, &inner);
  const Predefined* number = find_predefined(inner);
  const auto [blocks, length, stride] = measures;
  if (!number) free_if_derived(inner);
  if (!number || !number->gapless || blocks < 1 || length < 1 || stride < 1) return nullptr;

  static auto& recent = *new std::array<std::pair<std::array<int, 3>, SharedLayout>, 256>;
  auto& [known, layout] = recent[first_slot(((inner * 31 + blocks) * 31 + length) * 31 + stride)];
  if (known == measures && layout->element == number) return layout;
  const auto width = static_cast<ptrdiff_t>(number->bytes);
  const ptrdiff_t extent = (ptrdiff_t{blocks - 1} * stride + length) * width;
  auto made = std::make_shared<TypeLayout>(TypeLayout{.element = number, .extent = extent, .true_extent = extent});
  made->append(Run{0, static_cast<size_t>(blocks), stride * width, length * number->bytes}.simplified());
  known = measures;
  return layout = std::move(made);
}

int forget_layout(Word /*type*/, int /*key*/, void* value, void* /*context*/) {
  delete static_cast<SharedLayout*>(value);
  return kSuccess;
}

}  // namespace

SharedLayout layout_of(Handle type, Handle comm) {
  if (const Predefined* known = find_predefined(type)) return known->shared_layout();
  char nothing = 0;
  int position = 0, found = 0;
  if (const int code = host.Pack(&nothing, 0, type, &nothing, 0, &position, comm)) throw Refusal{code};

  static const int key = [] {
    int created = 0;
    host.Type_create_keyval(copy_no_attribute, forget_layout, &created, nullptr);
    return created;
  }();
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  SharedLayout* kept = nullptr;
  host.Type_get_attr(type, key, &kept, &found);
  if (found) return for_a_call(*kept);
  if (SharedLayout simple = vector_of_numbers(type)) return simple;
  host.Type_set_attr(type, key, kept = new SharedLayout(read_or_leave_opaque(type)));
  return for_a_call(*kept);
}

}  // namespace tutti::preload
