#include "lib/bootstrap/key_file.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "lib/base/descriptor.h"
#include "lib/base/error.h"
#include "lib/base/parse.h"
#include "lib/net/crypto.h"

namespace tutti::core {
namespace {

[[noreturn]] void no_key(const std::string& why) {
  fail(TUTTI_ERR_SETTING, "a job that meets over TCP needs a key, but ", why, "; ", kKeyFileRemedy);
}

std::string home_folder() {
  if (const char* home = std::getenv("HOME"); home && *home) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings;
  getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found);
  if (!found) no_key("HOME is not set");
  return entry.pw_dir;
}

// A link makes the file appear whole, and fails if another has appeared first, on NFS too.
void make_key_file(const std::string& folder, const std::string& path) {
  const std::string line = to_hex(bytes_of(random_key())) + "\n";
  const std::string draft = text(path, ".", short_digest(bytes_of(random_key())));
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST)
    no_key(text("cannot make ", folder, ": ", system_text(errno)));
  const Descriptor file([&] { return open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600); });
  const bool made = file && write(file.get(), line.data(), line.size()) == std::ssize(line) && fsync(file.get()) == 0 &&
                    (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int code = errno;
  unlink(draft.c_str());
  if (!made) no_key(text("cannot make ", path, ": ", system_text(code)));
}

}  // namespace

KeyFile load_key_file() {
  constexpr int kTries = 20;  // a file server's client may go on saying for a moment that there is none
  const std::string folder = home_folder() + "/.tutti", path = folder + "/key";
  for (int tries = 0;; ++tries) {
    const Descriptor file([&] { return open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC); });
    if (!file && errno == ENOENT && tries < kTries) {
      std::this_thread::sleep_for(10ms * tries);
      make_key_file(folder, path);
      continue;
    }
    if (!file && (errno == EMFILE || errno == ENFILE)) fail_system("open " + path);
    struct stat facts {};
    std::array<char, 4096> content;
    const ssize_t bytes =
        file && fstat(file.get(), &facts) == 0 ? read(file.get(), content.data(), content.size()) : -1;
    if (bytes < 0) no_key(text("cannot read ", path, ": ", system_text(errno)));
    if (facts.st_uid != geteuid() && facts.st_uid != 0) no_key(path + " belongs to another user");
    if (facts.st_mode & 077)
      fail(TUTTI_ERR_SETTING, "other users have access to ", path,
           "; delete it to get a new key, or run chmod 600 on it");
    const std::string_view secret = trim({content.data(), static_cast<size_t>(bytes)});
    if (secret.empty()) no_key(path + " is empty");
    return {path, std::string(secret)};
  }
}

}  // namespace tutti::core
