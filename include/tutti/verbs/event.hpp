// A device's asynchronous events.
#pragma once

#include <tutti/verbs/enums.hpp>
#include <variant>

namespace tutti::verbs {

struct PortNumber {
  int value;
  bool operator==(const PortNumber&) const = default;
};

// A copy of an event that has been acknowledged, so that it never blocks the destruction of its object.
class Event {
 public:
  // Compare the pointers with raw(). std::monostate stands for the device as a whole.
  using Object = std::variant<std::monostate, PortNumber, ibv_qp*, ibv_cq*, ibv_srq*, ibv_wq*>;

  explicit Event(const ibv_async_event& raw) : raw_(raw) {}
  const ibv_async_event& raw() const { return raw_; }
  EventType type() const { return from_raw<EventType>(raw_.event_type); }

  Object object() const {
    using enum EventType;
    switch (type()) {
      case queue_pair_fatal:
      case queue_pair_request_error:
      case queue_pair_access_error:
      case communication_established:
      case send_queue_drained:
      case path_migrated:
      case path_migration_error:
      case last_request_reached: return raw_.element.qp;
      case port_active:
      case port_error:
      case lid_change:
      case partition_key_change:
      case subnet_manager_change:
      case client_reregister:
      case gid_change: return PortNumber{raw_.element.port_num};
      case completion_queue_error: return raw_.element.cq;
      case shared_queue_error:
      case shared_queue_limit_reached: return raw_.element.srq;
      case work_queue_fatal: return raw_.element.wq;
      case device_fatal: break;
    }
    return {};
  }

  template <class Resource>
  bool concerns(const Resource& resource) const {
    return object() == Object(resource.raw());
  }

 private:
  ibv_async_event raw_;
};

}  // namespace tutti::verbs
