#include "lib/memory/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <mutex>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

// Gives 0, or an errno.
int reserve_in_file(int fd, uint64_t offset, size_t bytes) {
  // Past this limit the kernel would send SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes > limit.rlim_cur) return EFBIG;
  // In pieces, because a signal undoes the whole of an interrupted call.
  for (size_t done = 0; done < bytes;) {
    const size_t piece = std::min(bytes - done, kHugePage / 8);
    if (fallocate(fd, 0, static_cast<off_t>(offset + done), static_cast<off_t>(piece)) == 0)
      done += piece;
    else if (errno != EINTR)
      return errno;
  }
  return 0;
}

std::atomic_ref<uint64_t> guard(const Mapping& range) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(range.data() + range.size() - page_size()));
}

std::atomic<uint64_t> arena_end{0};

}  // namespace

Mapping::Mapping(int fd, uint64_t offset, size_t bytes)
    : Mapping(fd, offset, bytes, bytes >= kHugePage ? kHugePage : page_size()) {
  if (bytes >= kHugePage) madvise(data(), bytes, MADV_HUGEPAGE);
}

Mapping::Mapping(int fd, uint64_t offset, size_t bytes, size_t alignment)
    : Mapping(attempt(fd, offset, bytes, alignment)) {
  if (const int code = errno; !data()) fail_system(text("map ", size_text(bytes)), code);
}

// Huge pages need the address aligned like the offset, so the mapping is placed inside a larger reservation.
Mapping Mapping::attempt(int fd, uint64_t offset, size_t bytes, size_t alignment) noexcept {
  const size_t slack = alignment > page_size() ? alignment : 0;
  auto* area = static_cast<std::byte*>(mmap(nullptr, bytes + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (area == MAP_FAILED) return {};
  const size_t lead = slack ? (offset % kHugePage - reinterpret_cast<uintptr_t>(area)) % alignment : 0;
  const int kind = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  if (mmap(area + lead, bytes, PROT_READ | PROT_WRITE, kind | MAP_FIXED, fd, static_cast<off_t>(offset)) ==
      MAP_FAILED) {
    const int code = errno;
    munmap(area, bytes + slack);
    errno = code;
    return {};
  }
  if (lead) munmap(area, lead);
  if (slack) munmap(area + lead + round_up(bytes, page_size()), slack - lead);
  Mapping made;
  made.memory_ = {area + lead, bytes};
  return made;
}

Mapping::~Mapping() {
  if (data()) munmap(data(), size());
}

void Mapping::replace(std::byte* address) && {
  if (!move_mapped(memory_, address)) fail_system("move a block onto fresh pages");
  memory_ = {};
}

// Not through libc, where UCX puts a hook of its own that drops the address.
bool move_mapped(std::span<std::byte> pages, std::byte* to) {
  return syscall(SYS_mremap, pages.data(), pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED, to) != -1;
}

size_t page_size() {
  static const auto size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

void reserve_shared(int fd, uint64_t offset, size_t bytes) {
  if (const int code = reserve_in_file(fd, offset, bytes))
    fail_system(text("reserve ", size_text(bytes), " of shared memory"), code);
}

Descriptor make_shared_file(size_t bytes) {
  Descriptor file("make shared memory", [] { return memfd_create("tutti", MFD_CLOEXEC); });
  fchmod(file.get(), S_IRUSR | S_IWUSR);
  reserve_shared(file.get(), 0, bytes);
  return file;
}

int arena_descriptor() {
  static std::mutex mutex;
  static auto* const file = new Descriptor;
  static unsigned born = 0;
  const std::lock_guard lock(mutex);
  if (!*file || born != fork_depth) {
    *file = make_shared_file(0);
    born = fork_depth;
  }
  return file->get();
}

bool still_guarded(const Mapping& range) {
#ifndef __SANITIZE_THREAD__                             // which has no fences
  std::atomic_thread_fence(std::memory_order_acquire);  // after the reads that it confirms
#endif
  return guard(range).load(std::memory_order_acquire) == 1;
}

void set_guard(const Mapping& range, bool stands) { guard(range).store(stands); }

Arena Arena::open() try {
  Arena arena;
  struct stat status {};
  if (fstat(arena.descriptor_ = arena_descriptor(), &status) != 0) return {};
  arena.device_ = status.st_dev;
  arena.inode_ = status.st_ino;
  return arena;
} catch (const Error&) {
  return {};
}

bool Arena::still_open() const {
  struct stat status {};
  return fstat(descriptor_, &status) == 0 && status.st_dev == device_ && status.st_ino == inode_;
}

// Reserving its end makes the file long enough.
ArenaRange Arena::claim(size_t bytes, size_t reserved) const {
  if (!still_open()) return {};
  const ArenaRange range{arena_end.fetch_add(round_up(bytes, kHugePage)), bytes};
  if (reserve_in_file(descriptor_, range.offset + bytes - reserved, reserved) == 0) return range;
  give_back(range);
  return {};
}

bool Arena::give_back(ArenaRange range) const {
  return range.bytes != 0 && still_open() &&
         fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(range.offset),
                   static_cast<off_t>(range.bytes)) == 0;
}

}  // namespace tutti::core
