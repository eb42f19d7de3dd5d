// Ends a link between two live ranks so that every message sent on it is delivered, once and in order.
//
// Each end says four things on the control plane, each in answer to the other's previous one:
//   Halted     it sends no more on the link, and its card reads and writes nothing for it
//   Tally      how much has arrived. Only the receiver's word counts, so a lost acknowledgement repeats nothing
//   Missing    what it had sent beyond the other's tally
//   Recovered  it has delivered all that, and destroyed the link
// From then on the peer has a link without room, until it is given a new one. That starts afresh, and so may be of any
// transport. None of this needs a thread of the program.
#pragma once

#include "lib/control/mesh.h"
#include "lib/engine/transfer/session.h"

namespace tutti::core {

class Handover {
 public:
  // Halts the link. `why` is empty if it still works.
  Handover(Peer& peer, Mesh& mesh, const Network& network, size_t max_payload, const std::string& why);

  // These throw TUTTI_ERR_TRANSPORT if a message is lost for good.
  void on(const message::Halted& halted);
  void on(const message::Tally& tally);
  void on(const message::Missing& missing);
  void on(const message::Recovered& /*recovered*/) { peer_recovered_ = true; }

  bool done() const { return recovered_ && peer_recovered_; }

 private:
  Peer& peer_;
  Mesh& mesh_;
  const Network network_;
  const size_t max_payload_;
  std::string missing_;
  bool recovered_ = false, peer_recovered_ = false;
};

}  // namespace tutti::core
