// Pairs every send in a set of plans with its receive.
#pragma once

#include <stdexcept>
#include <unordered_map>
#include <vector>

#include "collectives/plan.h"

namespace tutti::plan {

struct Wiring {
  struct End {
    int rank = -1, step = -1;
    bool partial = false;
  };
  struct Transfer {
    End from, to;
  };
  struct Ports {
    std::vector<int> in, out;  // transfers, in the order of the step's remote sources and sinks
  };

  std::vector<Transfer> transfers;
  std::vector<std::vector<Ports>> ports;  // by rank and step

  // Throws std::runtime_error if a send or receive has no partner.
  explicit Wiring(const std::vector<Plan>& plans) : ports(plans.size()) {
    const int size = static_cast<int>(plans.size());
    std::vector<std::vector<int>> sent_to(size);  // in order of sender, and then of step
    for (int rank = 0; rank < size; ++rank) {
      for (const Step& step : plans[rank].steps) {
        const int index = static_cast<int>(ports[rank].size());
        Ports& own = ports[rank].emplace_back();
        for (const Place& sink : step.sinks) {
          if (!sink.remote()) continue;
          own.out.push_back(static_cast<int>(transfers.size()));
          sent_to.at(sink.peer).push_back(own.out.back());
          transfers.push_back({{rank, index, sink.partial}, {}});
        }
      }
    }
    for (int rank = 0; rank < size; ++rank) {
      std::unordered_map<int, size_t> next;
      for (size_t index = sent_to[rank].size(); index-- > 0;) next[transfers[sent_to[rank][index]].from.rank] = index;
      for (int step = 0; step < std::ssize(plans[rank].steps); ++step) {
        for (const Place& source : plans[rank].steps[step].sources) {
          if (!source.remote()) continue;
          const size_t index = next.contains(source.peer) ? next[source.peer]++ : SIZE_MAX;
          if (index >= sent_to[rank].size() || transfers[sent_to[rank][index]].from.rank != source.peer)
            throw std::runtime_error("a receive has no send");
          ports[rank][step].in.push_back(sent_to[rank][index]);
          transfers[sent_to[rank][index]].to = {rank, step, source.partial};
        }
      }
    }
    for (const Transfer& transfer : transfers)
      if (transfer.to.rank < 0) throw std::runtime_error("a send has no receive");
  }
};

}  // namespace tutti::plan
