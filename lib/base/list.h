// Boost's intrusive list, for nodes that lie anywhere and stand for an item: joining and leaving neither allocate nor
// search, and one item may wait in several lists of a kind.
#pragma once

#include <boost/intrusive/list.hpp>

namespace tutti::core {

// An item's place in at most one list, which it leaves when it ends. A copy is in no list.
template <class Item>
struct Node : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
  Item* item = nullptr;
};

template <class Item>
class List {
  using Nodes = boost::intrusive::list<Node<Item>, boost::intrusive::constant_time_size<false>>;

 public:
  // The item that it points at may leave the list.
  struct Iterator {
    Item& operator*() const { return *node->item; }
    void operator++() { node = next++; }
    bool operator==(const Iterator& other) const { return node == other.node; }

    typename Nodes::const_iterator node, next = std::next(node);
  };

  bool empty() const { return nodes_.empty(); }
  Item* first() const { return empty() ? nullptr : nodes_.front().item; }
  Item* last() const { return empty() ? nullptr : nodes_.back().item; }
  Iterator begin() const { return {nodes_.begin()}; }
  Iterator end() const { return {nodes_.end()}; }

  // At the back. A node that is already listed keeps its place.
  void add(Node<Item>& node, Item& item) {
    if (!node.is_linked()) node.item = &item, nodes_.push_back(node);
  }
  Item* pop() {
    Item* item = first();
    if (item) nodes_.pop_front();
    return item;
  }

 private:
  Nodes nodes_;
};

}  // namespace tutti::core
