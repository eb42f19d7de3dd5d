// Starts a communicator, with PyTorch's store carrying the ranks' introductions.
#pragma once

#include <tutti/tutti.h>

#include <chrono>
#include <memory>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace tutti::pytorch {

// Whoever is using it holds it, so that it is never destroyed beneath a call.
using Comm = std::shared_ptr<tutti_comm>;

Comm join(c10d::Store& store, int rank, int size, std::chrono::milliseconds timeout);

}  // namespace tutti::pytorch
