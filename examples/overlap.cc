// Averages each bucket of gradients while the next is being computed. Ranks meet over TCP, with no launcher.
//
//   c++ -std=c++20 overlap.cc $(pkg-config --cflags --libs tutti) -o overlap
//   ./overlap 0 2 127.0.0.1:29400 & ./overlap 1 2 127.0.0.1:29400
#include <algorithm>
#include <iostream>
#include <tutti/tutti.hpp>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("usage: overlap RANK SIZE HOST:PORT");
  tutti_options options = TUTTI_OPTIONS_INIT;
  options.rank = std::stoi(argv[1]);
  options.size = std::stoi(argv[2]);
  options.rendezvous = argv[3];
  options.settings = "TUTTI_PROGRESS_THREAD=1";
  tutti::Communicator comm(options);

  constexpr size_t kBuckets = 8, kBucket = 1 << 18;
  tutti::Buffer<float> gradients(kBuckets * kBucket);  // zero copy over shared memory and RDMA
  std::vector<tutti::Request> requests;
  for (size_t index = 0; index < kBuckets; ++index) {
    const auto bucket = std::span(gradients).subspan(index * kBucket, kBucket);
    std::ranges::fill(bucket, static_cast<float>(index + comm.rank()));  // the computation
    requests.push_back(comm.start_allreduce(bucket, TUTTI_AVG));
  }
  for (tutti::Request& request : requests) request.wait();
  std::cout << "the last average is " << gradients[gradients.size() - 1] << ", over "
            << tutti_transport(comm.get(), (comm.rank() + 1) % comm.size()) << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
