// The connections along which a rank passes on a death or a revocation. After an alltoall every two ranks have one, and
// using them all would take p * p messages. So a large job uses those to the ranks 1, 2, 4, ... ahead and behind.
#pragma once

#include <bit>

namespace tutti::core {

class Overlay {
 public:
  Overlay(int rank, int size) : rank_(rank), size_(size) {}

  bool includes(int peer) const {
    const unsigned ahead = (peer - rank_ + size_) % size_;
    return size_ <= kSmallJob || std::has_single_bit(ahead) || std::has_single_bit(size_ - ahead);
  }

  // Visits the ranks 1, 2, 4, ... ahead and behind, in a job of any size. A rank that is both is visited twice.
  template <class Visit>
  void for_each_neighbour(Visit visit) const {
    for (int distance = 1; distance < size_; distance *= 2) {
      visit((rank_ + distance) % size_);
      visit((rank_ + size_ - distance) % size_);
    }
  }

  // With many of its neighbours gone, this rank may be at the edge of a gap that they cannot bridge. It must then tell
  // everyone that it can.
  template <class Gone>
  bool frayed(Gone gone) const {
    int neighbours = 0, lost = 0;
    for_each_neighbour([&](int peer) {
      ++neighbours;
      lost += gone(peer);
    });
    return 3 * lost > neighbours;
  }

 private:
  static constexpr int kSmallJob = 32;

  int rank_, size_;
};

}  // namespace tutti::core
