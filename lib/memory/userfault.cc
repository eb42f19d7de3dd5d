#include "lib/memory/userfault.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <filesystem>

namespace tutti::core {
namespace {

// Older headers lack these.
constexpr int kUserModeOnly = 1, kGuardInstall = 102;
constexpr uint64_t kProtectsSharedMemory = 1 << 12, kModeWriteProtect = 1 << 1;

std::array<std::atomic<uint64_t>, 2> own_inodes;  // by the kind of pages

uint64_t inode_of(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

bool has_another_watcher() {
  std::error_code closed;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    if (read_symlink(entry, closed) != "anon_inode:[userfaultfd]") continue;
    const uint64_t inode = inode_of(std::stoi(entry.path().filename()));
    if (inode != own_inodes[0] && inode != own_inodes[1]) return true;
  }
  return false;
}

uffdio_range range_of_pages(std::span<std::byte> pages) {
  return {std::bit_cast<uint64_t>(pages.data()), pages.size()};
}

}  // namespace

Userfault::Userfault(Descriptor events) : events_(std::move(events)), inode_(inode_of(events_.get())) {}

std::optional<Userfault> Userfault::open(Pages kind) try {
  if (has_another_watcher()) return {};
  Descriptor events([] { return static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | kUserModeOnly)); });
  constexpr uint64_t kEvents = UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP;
  uffdio_api api{UFFD_API, kEvents | (kind == Pages::shared ? kProtectsSharedMemory : 0), 0};
  if (!events || ioctl(events.get(), UFFDIO_API, &api) != 0) return {};
  own_inodes.at(static_cast<size_t>(kind)) = inode_of(events.get());
  return Userfault(std::move(events));
} catch (const std::system_error&) {
  return {};
}

bool Userfault::sees_every_discard() {
  static const bool has_guard_regions = syscall(SYS_madvise, nullptr, 0, kGuardInstall) == 0;
  return !has_guard_regions;
}

bool Userfault::watch(std::span<std::byte> pages) const {
  uffdio_register request{range_of_pages(pages), kModeWriteProtect, 0};
  return ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0;
}

void Userfault::unwatch(std::span<std::byte> pages) const {
  uffdio_range range = range_of_pages(pages);
  ioctl(events_.get(), UFFDIO_UNREGISTER, &range);
}

// Asking for pages of zeros is refused while any event is unread. It stops at the first page that is there, and changes
// nothing that the program can see.
bool Userfault::settled(std::span<std::byte> pages) const {
  constexpr int kMostTries = 1000;
  for (int tries = 0; tries < kMostTries; ++tries, sched_yield()) {
    uffdio_zeropage request{range_of_pages(pages), 0, 0};
    if (ioctl(events_.get(), UFFDIO_ZEROPAGE, &request) == 0 || request.zeropage > 0) return false;
    if (errno != EAGAIN) return errno == EEXIST;
  }
  return false;
}

// The program may close the descriptor and reuse its number. The registrations then end when poll() lets go of it.
bool Userfault::await_event() const {
  constexpr int kLookAgainMs = 1000;
  for (pollfd ready{events_.get(), POLLIN, 0}; inode_of(ready.fd) == inode_;)
    if (poll(&ready, 1, kLookAgainMs) > 0 && inode_of(ready.fd) == inode_) return true;
  return false;
}

std::optional<Userfault::Change> Userfault::read_event() const {
  uffd_msg event{};
  if (read(events_.get(), &event, sizeof event) != sizeof event) return {};
  if (event.event == UFFD_EVENT_REMAP)
    return Change{Change::moved_away,
                  {std::bit_cast<std::byte*>(event.arg.remap.from), event.arg.remap.len},
                  {std::bit_cast<std::byte*>(event.arg.remap.to), event.arg.remap.len}};
  const uint64_t start = event.arg.remove.start, end = event.arg.remove.end;
  return Change{event.event == UFFD_EVENT_UNMAP ? Change::replaced : Change::discarded,
                {std::bit_cast<std::byte*>(start), end - start}};
}

}  // namespace tutti::core
