// The part of a link that lets it end without loss, because it keeps what it sends until that has arrived.
//
// Both ends halt(), take what has arrived, and tell each other their tally(). Each then gives what the other finds
// missing() to the other's complete(). That returns every message that receive() has not, packed. The last two throw if
// one is lost for good.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tutti::core {

class Recovery {
 public:
  // When a call at either end has stalled on the other: fails the link now if it is known that the path does not carry.
  virtual void diagnose() = 0;
  // Changes whenever the peer's host has sent or acknowledged anything.
  virtual uint64_t activity() const = 0;

  virtual void halt() = 0;
  virtual uint64_t tally() = 0;
  virtual std::string missing(uint64_t tally) = 0;
  virtual std::string complete(std::string_view missing) = 0;

 protected:
  ~Recovery() = default;
};

}  // namespace tutti::core
