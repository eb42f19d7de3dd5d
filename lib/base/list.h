// A list whose nodes lie in its items, so that joining and leaving neither allocate nor search.
#pragma once

namespace tutti::core {

template <class Item>
class List;

// An item's place in at most one list, which it leaves when it ends. A copy is in no list.
template <class Item>
class Node {
 public:
  Node() = default;
  Node(const Node& /*other*/) noexcept {}
  Node& operator=(const Node&) = delete;
  ~Node() { leave(); }

  bool listed() const { return next_ != nullptr; }
  bool alone() const { return next_ == previous_; }  // if listed
  void leave() {
    if (!next_) return;
    previous_->next_ = next_;
    next_->previous_ = previous_;
    next_ = nullptr;
  }

 private:
  friend class List<Item>;
  Node *next_ = nullptr, *previous_ = nullptr;
  Item* item_ = nullptr;
};

template <class Item>
class List {
 public:
  // The item that it points at may leave the list.
  class Iterator {
   public:
    explicit Iterator(const Node<Item>* node) : node_(node), next_(node->next_) {}
    Item& operator*() const { return *node_->item_; }
    void operator++() { *this = Iterator(next_); }
    bool operator==(const Iterator& other) const { return node_ == other.node_; }

   private:
    const Node<Item>*node_, *next_;
  };

  List() { head_.next_ = head_.previous_ = &head_; }
  List(const List&) = delete;
  List& operator=(const List&) = delete;
  ~List() {
    while (pop()) continue;
  }

  bool empty() const { return head_.next_ == &head_; }
  Item* first() const { return head_.next_->item_; }  // or null
  Item* last() const { return head_.previous_->item_; }
  Iterator begin() const { return Iterator(head_.next_); }
  Iterator end() const { return Iterator(&head_); }

  // At the back. A node that is already listed keeps its place.
  void add(Node<Item>& node, Item& item) {
    if (node.listed()) return;
    node.item_ = &item;
    node.next_ = &head_;
    node.previous_ = head_.previous_;
    head_.previous_ = head_.previous_->next_ = &node;
  }
  Item* pop() {
    Item* item = first();
    if (item) head_.next_->leave();
    return item;
  }

 private:
  Node<Item> head_;
};

}  // namespace tutti::core
