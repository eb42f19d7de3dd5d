// tutti-bench's command line.
#pragma once

#include <tutti/tutti.h>

#include <string>
#include <vector>

namespace tutti::bench {

enum class Memory { plain, registered, alloc, cuda };
enum class Format { table, csv, json };

struct Options {
  std::string command;
  std::vector<size_t> sizes;
  tutti_dtype dtype = TUTTI_FLOAT32;
  tutti_op op = TUTTI_SUM;
  Memory memory = Memory::plain;
  Format format = Format::table;
  int local = 0, root = 0, peer = 1, iterations = 0;
  bool validate = false, rewrite = false, in_place = false, overlap = false, back_to_back = false;
  std::string output;
};

extern const char* const kUsage;

// Throws std::invalid_argument with what is wrong.
Options parse_options(int argc, char** argv);

}  // namespace tutti::bench
