#include "tests/faults/process.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <vector>

namespace faults {
namespace {

std::atomic<long> taken{0};

long entries(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

}  // namespace

std::string census() {
  int mappings = 0, handlers = 0;
  {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) mappings += line.find("memfd:tutti") != std::string::npos;
  }
  for (int number = 1; number < NSIG; ++number)
    if (struct sigaction action{}; sigaction(number, nullptr, &action) == 0) handlers += action.sa_handler != SIG_DFL;
  const struct mallinfo2 heap = mallinfo2();
  return "descriptors=" + std::to_string(entries("/proc/self/fd") - 1) +
         " threads=" + std::to_string(entries("/proc/self/task")) + " mappings=" + std::to_string(mappings) +
         " handlers=" + std::to_string(handlers) + " heap=" + std::to_string(heap.uordblks + heap.hblkhd);
}

void deny(const std::string& what) {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned call :
       what == "memfd_create" ? std::vector<unsigned>{SYS_memfd_create}
                              : std::vector<unsigned>{SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd}) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
    throw std::runtime_error("cannot install a seccomp filter");
}

void start_signals() {
  struct sigaction action {};
  action.sa_handler = [](int) { ++taken; };
  sigaction(SIGALRM, &action, nullptr);
  const itimerval often{{0, 200}, {0, 200}};
  setitimer(ITIMER_REAL, &often, nullptr);
}

long signals_taken() { return taken; }

}  // namespace faults
