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

// Leaves out those that are empty. A comment starts at a # that is not inside quotes. UTF-16 is known by its mark.
std::vector<Line> lines_of(std::string_view contents);

}  // namespace tutti::core
