// One collective at one size, with its buffers, data whose result is exact in any order, and a check of that result.
#pragma once

#include <tutti/tutti.hpp>

#include "bench/tool/cuda_memory.h"
#include "bench/tool/options.h"

namespace tutti::bench {

class Storage {
 public:
  Storage(size_t bytes, Memory memory, int rank = 0);
  std::byte* data() const { return on_gpu_ ? on_gpu_->data() : data_; }

  // What the CPU writes and reads. For memory on a GPU it is a copy, which the other two bring up to date.
  std::byte* on_host() const { return data_; }
  void upload() const {
    if (on_gpu_) on_gpu_->upload(data_);
  }
  void download() const {
    if (on_gpu_) on_gpu_->download(data_);
  }

 private:
  std::unique_ptr<std::byte, void (*)(void*)> plain_;
  std::optional<Buffer<std::byte>> allocated_;
  std::optional<Registration> registration_;
  std::optional<CudaMemory> on_gpu_;
  std::byte* data_;
};

class Workload {
 public:
  static std::vector<std::string> names();

  Workload(Communicator& comm, const Options& options, const std::string& name, size_t bytes);

  void write_input();
  void call();
  Request start();
  // Makes one call on fresh buffers. Throws if any rank's result is wrong.
  void validate();

  size_t moved_bytes() const;  // what algorithm bandwidth is counted in
  double bus_factor() const;   // turns that into what each link carries

 private:
  enum class Kind {
    barrier,
    broadcast,
    allreduce,
    reduce,
    reduce_scatter,
    allgather,
    alltoall,
    gather,
    scatter,
    scan,
    exscan
  };

  bool reduces() const { return (kind_ >= Kind::allreduce && kind_ <= Kind::reduce_scatter) || kind_ >= Kind::scan; }
  bool splits_input() const {
    return kind_ == Kind::reduce_scatter || kind_ == Kind::alltoall || kind_ == Kind::scatter;
  }
  bool splits_output() const { return kind_ == Kind::allgather || kind_ == Kind::alltoall || kind_ == Kind::gather; }
  int value(int from, int to, size_t index) const;
  double expected(size_t part, size_t index) const;
  template <bool kBlocking>
  void issue(tutti_request** request);

  Communicator& comm_;
  const Options& options_;
  std::string name_;
  bool varied_;
  Kind kind_;
  size_t bytes_, count_;
  std::vector<size_t> counts_;
  Storage out_storage_, in_storage_;
  const Storage& input_;  // either of those
  std::byte *in_, *out_;
  std::vector<std::byte> pattern_;  // the start of each part of the input
};

}  // namespace tutti::bench
