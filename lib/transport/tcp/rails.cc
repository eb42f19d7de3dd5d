#include "lib/transport/tcp/rails.h"

#include "lib/base/error.h"

namespace tutti::core {
namespace {

constexpr Duration kTimeForRails = 1500ms;  // lets the kernel repeat a lost SYN once

}  // namespace

RailHandshake::RailHandshake(const TcpRails& rails, KeyedSocket first, bool dialled)
    : rails_(rails), first_(std::move(first.descriptor)), exchange_(first.keys), dialled_(dialled) {}

// It admits only the other end of this link, to this rail.
Key RailHandshake::key_of(size_t rail) const { return prove(offer_->key, text("rail ", rail)); }

bool RailHandshake::accept_rails() {
  if (!offer_) {
    offer_ = Offer{random_key()};
    for (size_t rail = 0; rail < rails_.addresses.size(); ++rail) {
      Descriptor listener = rails_.addresses[rail] ? listen_at(Address(rails_.addresses[rail])) : Descriptor();
      offer_->listeners.at(rail) = local_address(listener);
      if (listener) acceptors_.at(rail).emplace(std::move(listener), key_of(rail), Identity{Purpose::link}, 0);
    }
    exchange_.send(first_, *offer_);
  }
  for (size_t rail = 0; rail < kMostTcpRails; ++rail) {
    try {
      if (!acceptors_.at(rail)) continue;
      for (Channel& caller : acceptors_.at(rail)->admit()) channels_.at(rail) = std::move(caller);
    } catch (const Error&) {  // descriptors have run out
      acceptors_.at(rail).reset();
    }
  }
  return exchange_.receive(first_, made_);
}

// The acceptor proves itself last, so it has every rail that is open here.
bool RailHandshake::dial_rails() {
  if (!offer_) {
    Offer offer{};
    if (!exchange_.receive(first_, offer)) return false;
    offer_ = offer;
    deadline_ = Clock::now() + kTimeForRails;
    for (size_t rail = 0; rail < rails_.addresses.size(); ++rail)
      if (Descriptor socket = offer.listeners.at(rail) ? dial(Address(offer.listeners.at(rail))) : Descriptor())
        channels_.at(rail).emplace(std::move(socket), key_of(rail), Identity{Purpose::link}, true, 0);
  }
  bool pending = false;
  for (size_t rail = 0; rail < rails_.addresses.size(); ++rail) {
    std::optional<Channel>& channel = channels_.at(rail);
    if (channel) channel->pump();
    if (!rails_.addresses[rail] || (channel && channel->open()))
      made_ |= 1U << rail;
    else if (channel && !channel->closed())
      pending = true;
  }
  if (pending && Clock::now() < deadline_) return false;
  exchange_.send(first_, made_);
  return true;
}

std::string RailHandshake::shortfall() const {
  std::string lacking;
  for (size_t rail = 0; rail < rails_.addresses.size(); ++rail)
    if (!(made_ >> rail & 1)) lacking += (lacking.empty() ? "" : " or ") + rails_.addresses[rail].text();
  return lacking.empty() ? "" : "no connection could be made on the network of " + lacking;
}

std::vector<Descriptor> RailHandshake::take_sockets() {
  std::vector<Descriptor> sockets;
  for (size_t rail = 0; rail < rails_.addresses.size(); ++rail) {
    if (!(made_ >> rail & 1)) continue;
    std::optional<Channel>& channel = channels_.at(rail);
    if (rails_.addresses[rail] && !channel) fail(TUTTI_ERR_TRANSPORT, "the peer counts on a rail that was not made");
    sockets.push_back(channel ? std::move(*channel).release().descriptor : std::move(first_));
  }
  if (sockets.empty()) sockets.push_back(std::move(first_));
  return sockets;
}

}  // namespace tutti::core
