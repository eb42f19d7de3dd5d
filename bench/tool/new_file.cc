#include <array>
#include <cstring>
#include <utility>

#include "bench/tool/commands.h"

namespace tutti::bench {

NewFile::NewFile(Communicator& comm, std::string path) : path_(std::move(path)) {
  std::array code{0};
  if (comm.rank() == 0 && !(file_ = std::fopen(path_.c_str(), "wx"))) code[0] = errno;
  comm.broadcast(code, 0);
  if (code[0])
    throw std::runtime_error("cannot make " + path_ + ": " + std::strerror(code[0]) + "; name another with --output");
}

NewFile::~NewFile() {
  if (!file_) return;
  std::fclose(file_);
  std::remove(path_.c_str());
}

void NewFile::finish(const std::string& contents) {
  if (!file_) return;
  if (std::fputs(contents.c_str(), file_) < 0 || std::fflush(file_) != 0)
    throw std::runtime_error("cannot write " + path_ + ": " + std::strerror(errno));
  std::fclose(std::exchange(file_, nullptr));
  std::printf("Wrote %s\n", path_.c_str());
}

}  // namespace tutti::bench
