#include "lib/bootstrap/rounds.h"

#include "lib/base/names.h"
#include "lib/base/parse.h"
#include "lib/settings/tuning.h"

namespace tutti::core {
namespace {

// Every release starts with this round, at this size, so that a difference of version can always be named.
struct Hello {
  std::array<char, 20> version{};
  int32_t status = TUTTI_OK;
  uint64_t settings = 0;  // a digest of those that must agree
};

}  // namespace

void compare_versions_and_settings(Rounds& rounds, const Settings& settings, const plan::Costs& costs, bool piped) {
  std::string agreed;
  for (const Setting& setting : all_settings())
    if (setting.agreed) agreed += text(setting.name, " is ", setting.agreed(settings), "\n");
  agreed += piped ? "TUTTI_TUNING is a pipe\n"
                  : text("TUTTI_TUNING is a file with fingerprint ", short_digest(tuning_text(costs)) % 1000000, "\n");

  auto hellos = rounds.gather_status(Hello{.version = fixed<20>(version()), .settings = short_digest(agreed)});
  for (size_t rank = 1; rank < hellos.size(); ++rank)
    if (hellos[rank].version != hellos[0].version)
      fail(TUTTI_ERR_SETTING, "the library version is ", unfixed(hellos[0].version), " on rank 0 and ",
           unfixed(hellos[rank].version), " on rank ", rank, "; install the same one everywhere");
  hellos = rounds.unless_failed(std::move(hellos));
  for (size_t rank = 1; rank < hellos.size(); ++rank) {
    if (hellos[rank].settings == hellos[0].settings) continue;
    const std::string first = rounds.text_of(0, agreed), other = rounds.text_of(static_cast<int>(rank), agreed);
    const auto ours = split(first, '\n'), theirs = split(other, '\n');
    const auto [a, b] = std::ranges::mismatch(ours, theirs);
    if (a == ours.end() || b == theirs.end())
      fail(TUTTI_ERR_SETTING, "rank 0 and rank ", rank, " have different settings");
    fail(TUTTI_ERR_SETTING, *a, " on rank 0, but ", *b, " on rank ", rank, "; it must be the same on every rank");
  }
}

}  // namespace tutti::core
