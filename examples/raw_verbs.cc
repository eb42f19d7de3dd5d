// The verbs layer by itself: one end writes a greeting into the other's memory, with an immediate to announce it.
//
//   c++ -std=c++20 raw_verbs.cc $(pkg-config --cflags --libs tutti-verbs) -o raw_verbs
//
//   raw_verbs                    both ends in one process, over a socket pair
//   raw_verbs listen HOST PORT   the reader, through librdmacm
//   raw_verbs dial HOST PORT     the writer
#include <future>
#include <iostream>
#include <tutti/verbs.hpp>

namespace verbs = tutti::verbs;

namespace {

void await_success(const verbs::Endpoint& end) {
  if (const verbs::Completion done = end.wait(); !done.ok()) throw std::runtime_error(name(done.status()));
}

template <class Connect>
void reader(Connect connect) {
  verbs::Endpoint end;
  std::array<char, 64> text{};
  const verbs::MemoryRegion region(end.domain(), std::as_writable_bytes(std::span(text)), verbs::Access::remote_write);
  end.queue_pair().post(verbs::ReceiveRequest().id(1)).or_throw();
  connect(end);

  const verbs::RemotePointer::Wire where = region.remote().to_wire();
  verbs::SendRequest request;
  request.send().add(verbs::Slice::unregistered(where)).flags(verbs::SendFlag::inline_data);
  end.queue_pair().post(request).or_throw();

  const verbs::Completion arrival = end.wait();
  const auto success = arrival.success();
  if (!success) throw std::runtime_error(name(arrival.status()));
  std::cout << std::string_view(text.data(), success->length()) << " with immediate " << *success->immediate() << "\n";
}

template <class Connect>
void writer(Connect connect) {
  verbs::Endpoint end;
  verbs::RemotePointer::Wire where{};
  const verbs::MemoryRegion region(end.domain(), where, verbs::Access::local_write);
  end.queue_pair().post(verbs::ReceiveRequest().add(region.slice())).or_throw();
  connect(end);
  await_success(end);

  const std::string_view text = "hello";
  verbs::SendRequest request;
  request.write(verbs::RemotePointer::from_wire(where), 42)
      .add(verbs::Slice::unregistered(std::as_bytes(std::span(text))))
      .flags(verbs::SendFlag::inline_data | verbs::SendFlag::signaled);
  end.queue_pair().post(request).or_throw();
  await_success(end);
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string_view mode = count == 4 ? arguments[1] : "";
  if (count == 1) {
    std::array<int, 2> sockets{};
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) != 0) throw verbs::Error(errno, "make a socket pair");
    auto other = std::async(std::launch::async, [&] { writer([&](auto& end) { end.connect(sockets[1]); }); });
    reader([&](auto& end) { end.connect(sockets[0]); });
    other.get();
  } else if (mode == "listen" || mode == "dial") {
    const verbs::SocketAddress address(arguments[2], std::stoi(arguments[3]));
    if (mode == "listen") reader([&](auto& end) { end.accept(verbs::Connector::listen(address)); });
    if (mode == "dial") writer([&](auto& end) { end.dial(address); });
  } else {
    throw std::invalid_argument("usage: raw_verbs [listen|dial HOST PORT]");
  }
} catch (const std::exception& error) {
  std::cerr << "raw_verbs: " << error.what() << "\n";
  return 1;
}
