#include "tests/faults/process.h"

#include <infiniband/verbs.h>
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
#include <mutex>
#include <vector>

namespace faults {
namespace {

std::atomic<long> taken{0};
std::mutex pairs_mutex;
std::vector<ibv_qp*> pairs;

long entries(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

bool watches_pages() {
  std::error_code closed;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    if (read_symlink(entry, closed) == "anon_inode:[userfaultfd]") return true;
  return false;
}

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
  const long watches = watches_pages();
  return "descriptors=" + std::to_string(entries("/proc/self/fd") - 1 - watches) +
         " threads=" + std::to_string(entries("/proc/self/task") - 2 * watches) +
         " mappings=" + std::to_string(mappings) + " handlers=" + std::to_string(handlers) +
         " heap=" + std::to_string(heap.uordblks + heap.hblkhd);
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

// The linker routes the library's calls here.
ibv_qp* real_create(ibv_pd* domain, ibv_qp_init_attr* attributes) asm("__real_ibv_create_qp");
int real_destroy(ibv_qp* pair) asm("__real_ibv_destroy_qp");
ibv_qp* noted_create(ibv_pd* domain, ibv_qp_init_attr* attributes) asm("__wrap_ibv_create_qp");
int noted_destroy(ibv_qp* pair) asm("__wrap_ibv_destroy_qp");

ibv_qp* noted_create(ibv_pd* domain, ibv_qp_init_attr* attributes) {
  const std::lock_guard lock(pairs_mutex);
  ibv_qp* pair = real_create(domain, attributes);
  return pair ? pairs.emplace_back(pair) : nullptr;
}

int noted_destroy(ibv_qp* pair) {
  const std::lock_guard lock(pairs_mutex);
  std::erase(pairs, pair);
  return real_destroy(pair);
}

void break_queue_pair(unsigned choice) {
  const std::lock_guard lock(pairs_mutex);
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  if (!pairs.empty()) ibv_modify_qp(pairs[choice % pairs.size()], &attributes, IBV_QP_STATE);
}

}  // namespace faults
