// libpmix is loaded at run time, so that Tutti needs it only under a launcher that has it, and gets the copy that an
// MPI in the process uses. That copy counts its users.
#include "config.h"
#include "lib/bootstrap/store.h"

#ifdef HAVE_PMIX
#include <dlfcn.h>
#include <pmix.h>

#include <cstring>
#include <future>

#include "lib/base/thread.h"
#endif

namespace tutti::core {
namespace {

[[noreturn]] void no_pmix(const std::string& why) {
  fail(TUTTI_ERR_SETTING, "cannot meet through the launcher's PMIx: ", why,
       "; use tutti_init_mpi, or set TUTTI_RENDEZVOUS to host:port of rank 0");
}

#ifdef HAVE_PMIX

void* pmix_function(const char* name) {
  static void* const library = [] {
    for (const char* path : {"libpmix.so.2", PMIX_LIBDIR "/libpmix.so.2"})
      if (void* loaded = dlopen(path, RTLD_NOW | RTLD_GLOBAL)) return loaded;
    no_pmix(text(dlerror(), " (add its folder to LD_LIBRARY_PATH)"));
  }();
  void* function = dlsym(library, name);
  if (!function) no_pmix(text("libpmix has no ", name));
  return function;
}

#define TUTTI_PMIX(function) reinterpret_cast<decltype(&(function))>(pmix_function(#function))

class Pmix final : public Store {
 public:
  Pmix() : borrowed_(TUTTI_PMIX(PMIx_Initialized)() != 0) {
    // Its threads inherit the mask of the one that starts them.
    pmix_status_t status = PMIX_SUCCESS;
    const auto init = TUTTI_PMIX(PMIx_Init);
    quiet_thread("tutti-pmix", [&] { status = init(&self_, nullptr, 0); }).join();
    check("PMIx_Init", status);
    rank_ = static_cast<int>(self_.rank);
    size_ = static_cast<int>(get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32)->data.uint32);
  }

  std::string broadcast(const std::string& value, InitDeadline& deadline) override {
    if (!fenced_.valid()) publish(value);
    while (fenced_.wait_for(deadline.hooks.nap()) != std::future_status::ready) keep_waiting(deadline);
    check("PMIx_Fence", fenced_.get());
    const auto found = get(0, kKey, PMIX_STRING);
    std::string root = found->data.string;
    std::free(found->data.string);
    // If Tutti came first it stays, since not every libpmix can start a second time for an MPI that comes later.
    if (borrowed_) part();
    return root;
  }

  // mpirun ends a job if a rank that has spoken to it exits without this.
  void part() {
    if (born_ == getpid() && !std::exchange(parted_, true)) TUTTI_PMIX(PMIx_Finalize)(nullptr, 0);
  }

 private:
  static void check(const char* call, pmix_status_t status) {
    if (status != PMIX_SUCCESS) no_pmix(text(call, " gave ", TUTTI_PMIX(PMIx_Error_string)(status)));
  }

  pmix_proc_t process(pmix_rank_t rank) const {
    pmix_proc_t other = self_;
    other.rank = rank;
    return other;
  }

  std::unique_ptr<pmix_value_t, void (*)(void*)> get(pmix_rank_t rank, const char* name, pmix_data_type_t type) const {
    const pmix_proc_t owner = process(rank);
    pmix_key_t key{};
    std::strncpy(key, name, PMIX_MAX_KEYLEN);
    pmix_value_t* value = nullptr;
    check("PMIx_Get", TUTTI_PMIX(PMIx_Get)(&owner, key, nullptr, 0, &value));
    if (value->type != type) no_pmix(text(name, " has the wrong type"));
    return {value, std::free};
  }

  // Only rank 0 commits, so the fence has only its value to collect.
  void publish(std::string value) {
    if (rank_ == 0) {
      pmix_key_t key{};
      std::strncpy(key, kKey, PMIX_MAX_KEYLEN);
      pmix_value_t entry{PMIX_STRING};
      entry.data.string = value.data();
      check("PMIx_Put", TUTTI_PMIX(PMIx_Put)(PMIX_GLOBAL, key, &entry));
      check("PMIx_Commit", TUTTI_PMIX(PMIx_Commit)());
    }
    everyone_ = process(PMIX_RANK_WILDCARD);
    std::strncpy(collect_.key, PMIX_COLLECT_DATA, PMIX_MAX_KEYLEN);
    collect_.value.type = PMIX_BOOL;
    collect_.value.data.flag = true;
    fenced_ = fence_.get_future().share();
    const auto done = [](pmix_status_t status, void* self) { static_cast<Pmix*>(self)->fence_.set_value(status); };
    if (const pmix_status_t status = TUTTI_PMIX(PMIx_Fence_nb)(&everyone_, 1, &collect_, 1, done, this))
      fence_.set_value(status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status);
  }

  const bool borrowed_;
  const pid_t born_ = getpid();
  bool parted_ = false;
  pmix_proc_t self_{}, everyone_{};
  pmix_info_t collect_{};
  std::promise<pmix_status_t> fence_;
  std::shared_future<pmix_status_t> fenced_;
};

#endif

}  // namespace

Store& pmix_store(InitDeadline& /*deadline*/) {
#ifdef HAVE_PMIX
  static Pmix* const store = new Pmix;
  [[maybe_unused]] static const int registered = std::atexit([] { store->part(); });
  return *store;
#else
  no_pmix("this Tutti was built without its headers (libpmix-dev)");
#endif
}

}  // namespace tutti::core
