#include "tools/status/stacks.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <vector>

#include "lib/base/descriptor.h"
#include "lib/base/error.h"
#include "lib/base/parse.h"

namespace tutti::tools {
namespace {

using namespace core;

struct Run {
  int status;
  std::string output;
};
constexpr int kNotFound = 127;

// Under timeout, as a process in an uninterruptible wait keeps its debugger waiting too.
Run run(std::vector<std::string> words) {
  words.insert(words.begin(), {"timeout", "-k", "2", "20", "env", "-u", "DEBUGINFOD_URLS"});
  std::vector<char*> arguments(words.size() + 1);
  for (size_t index = 0; index < words.size(); ++index) arguments[index] = words[index].data();
  std::array<int, 2> ends{};
  const Descriptor input("make a pipe", [&] { return pipe2(ends.data(), O_CLOEXEC) == 0 ? ends[0] : -1; });
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO}) posix_spawn_file_actions_adddup2(&files, ends[1], output);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  close(ends[1]);
  if (error) fail_system("run timeout", error);
  Run done{};
  std::array<char, 4096> piece{};
  for (ssize_t bytes = 0; (bytes = read(input.get(), piece.data(), piece.size())) > 0;)
    done.output.append(piece.data(), bytes);
  waitpid(child, &done.status, 0);
  done.status = WIFEXITED(done.status) ? WEXITSTATUS(done.status) : 1;
  return done;
}

// eu-stack heads a thread with its id, and gdb with its name too.
std::string without_own_threads(const std::string& stacks, const std::string& pid) {
  std::string kept;
  bool own = false;
  for (const std::string_view line : split(stacks, '\n')) {
    if (line.starts_with("Thread "))
      own = line.find("\"tutti-") != std::string_view::npos && !line.starts_with("Thread 1 ");
    if (line.starts_with("TID ")) {
      std::string name;
      std::ifstream(text("/proc/", pid, "/task/", line.substr(4, line.size() - 5), "/comm")) >> name;
      own = name.starts_with("tutti-") && line != "TID " + pid + ":";
    }
    if (!own) kept += text(line, "\n");
  }
  return kept;
}

}  // namespace

std::string stack_of(int pid) {
  const std::string id = text(pid);
  std::vector<std::vector<std::string>> commands{
      {"eu-stack", "-s", "-p", id},
      {"gdb", "-nx", "-batch", "-iex", "set auto-load off", "-p", id, "-ex", "thread apply all -ascending backtrace"}};
  std::error_code ignored;
  if (std::filesystem::read_symlink("/proc/" + id + "/exe", ignored).filename().string().starts_with("python"))
    commands.insert(commands.begin(), {"py-spy", "dump", "--pid", id});
  std::string trouble;
  for (const auto& command : commands) {
    const auto [status, output] = run(command);
    if (command[0] == "py-spy" ? status == 0 : output.find("\n#1 ") != std::string::npos)
      return without_own_threads(output, id);
    if (status != kNotFound) trouble += command[0] + " gave no stack:\n" + output;
  }
  return trouble.empty() ? "This needs eu-stack (from elfutils), gdb or py-spy." : trouble;
}

}  // namespace tutti::tools
