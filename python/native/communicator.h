// tutti.Communicator and tutti.Request. The GIL guards their state.
#pragma once

#include <atomic>
#include <list>
#include <vector>

#include "python/native/array.h"

namespace tutti::python {

struct Buffers {
  Array data, out;
};

// A nonblocking call, with the arrays that it may use until it has ended.
struct Transfer {
  Transfer() = default;
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { tutti_request_free(request); }

  Buffers buffers;
  std::atomic<bool> ended{false};  // kept only for an orphan
  tutti_request* request = nullptr;
};

class Communicator {
 public:
  Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  // Of a call of Tutti's that lacks only the place for its result. None if that is null.
  template <class Make>
  static Object made_by(Make make) {
    Object object = Instance<Communicator>::make();
    Communicator& made = Instance<Communicator>::of(object.get());
    without_gil([&] { return make(&made.handle_); });
    if (!made.handle_) return none();
    made.rank = tutti_rank(made.handle_), made.size = tutti_size(made.handle_);
    all().push_back(&made);
    return object;
  }

  // Raises if it is closed.
  tutti_comm* handle() const;
  // Calls that are running fail. While a thread is inside one, the handle is left for that thread to destroy.
  tutti_status close();
  static void close_all();
  // Keeps a call that is running, though Python has dropped its request.
  void keep_until_ended(std::list<Transfer>& orphan);
  void free_ended_orphans();

  // Held by a thread that is inside Tutti without the GIL.
  class Use {
   public:
    Use(Communicator& communicator, bool starts_call);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    Communicator& communicator_;
    const bool starts_call_;
  };

  int rank = -1, size = -1;

 private:
  static std::vector<Communicator*>& all();
  tutti_status destroy();

  tutti_comm* handle_ = nullptr;
  int users_ = 0;
  bool starting_ = false, closed_ = false;
  std::list<Transfer> orphans_;
};

struct Request {
  Request() = default;
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  Object communicator;
  std::list<Transfer> transfer;  // one, in a list so that it can become an orphan with no allocation
  bool ended = false;
};

// The methods of the collectives and messages.
std::vector<PyMethodDef> call_methods();
void define_communicator(PyObject* module);
void define_request(PyObject* module);

// A method or function in the form that Python wants.
template <Object (*kFunction)(PyObject* self, PyObject* arguments, PyObject* keywords)>
PyMethodDef method(const char* name, const char* documentation) {
  const PyCFunctionWithKeywords function = [](PyObject* self, PyObject* arguments, PyObject* keywords) {
    return guarded([&] { return kFunction(self, arguments, keywords); });
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)), METH_VARARGS | METH_KEYWORDS,
          documentation};
}

}  // namespace tutti::python
