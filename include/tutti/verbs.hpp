// A typed RAII layer over libibverbs and librdmacm: header only, C++20, and independent of the rest of Tutti.
// Link with `pkg-config --libs tutti-verbs`.
//
// Every object owns one verbs resource, gives it through raw(), and must be destroyed before those it was made from.
// Set-up throws verbs::Error. Posting and polling report failure by value, and never allocate.
#pragma once

#include <tutti/verbs/address.hpp>
#include <tutti/verbs/base.hpp>
#include <tutti/verbs/completion.hpp>
#include <tutti/verbs/connection_manager.hpp>
#include <tutti/verbs/device.hpp>
#include <tutti/verbs/endpoint.hpp>
#include <tutti/verbs/enums.hpp>
#include <tutti/verbs/event.hpp>
#include <tutti/verbs/memory.hpp>
#include <tutti/verbs/names.hpp>
#include <tutti/verbs/queue_pair.hpp>
#include <tutti/verbs/request.hpp>
