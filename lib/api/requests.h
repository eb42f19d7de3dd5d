// What a tutti_request is. It has a share in its communicator, and so outlives that as a request that has ended.
#pragma once

#include <variant>

#include "lib/api/guard.h"
#include "lib/engine/runtime/collective.h"
#include "lib/engine/runtime/message.h"

// Everything here needs the lock.
struct tutti_request {
  template <class Kind, class Argument>
  static tutti_request* make(tutti::core::Communicator& communicator, Argument&& argument) {
    return communicator.context().memory.make<tutti_request>(std::in_place_type<Kind>, communicator,
                                                             std::forward<Argument>(argument));
  }
  template <class Kind, class Argument>
  tutti_request(std::in_place_type_t<Kind> kind, tutti::core::Communicator& communicator, Argument&& argument)
      : owner(communicator.share()),
        any(kind, communicator, std::forward<Argument>(argument)),
        call(std::get<Kind>(any)) {}

  // Gives an error if it has failed already.
  tutti_status start();
  // Gives its share in the communicator, which may be the last, and so must outlast the lock.
  std::shared_ptr<tutti::core::Communicator> free();

  std::shared_ptr<tutti::core::Communicator> owner;
  std::variant<tutti::core::CollectiveRequest, tutti::core::SendRequest, tutti::core::ReceiveRequest> any;
  tutti::core::Request& call;
  bool abandoned = false;  // by the program; a callback may free it while a thread still waits for it
};
