// The lines of a file that people edit, however their editor has saved it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::core {

struct Line {
  int number;
  std::string text;  // UTF-8, trimmed, and without its comment
};

// A comment starts outside quotes: at any #, or where values may have one, at a # or ; that begins a word.
enum class Comments { anywhere, after_a_space };
// Leaves out those that are empty. UTF-16 is known by its mark.
std::vector<Line> lines_of(std::string_view contents, Comments comments = Comments::anywhere);

}  // namespace tutti::core
