#include "lib/settings/lines.h"

#include <iconv.h>

#include "lib/base/parse.h"

namespace tutti::core {
namespace {

// What cannot be converted stays as it is, and is then named as a bad line.
std::string as_utf8(std::string contents) {
  if (!contents.starts_with("\xff\xfe") && !contents.starts_with("\xfe\xff")) return contents;
  std::string converted(2 * contents.size(), 0);
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1)) return contents;
  char *in = contents.data(), *out = converted.data();
  size_t unread = contents.size(), room = converted.size();
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  converted.resize(converted.size() - room);
  return converted.append(in, unread);
}

std::string_view without_comment(std::string_view line, Comments comments) {
  for (size_t at = 0; (at = line.find_first_of("#;\"'", at)) != std::string_view::npos; ++at) {
    const bool begins_word = at == 0 || line[at - 1] == ' ' || line[at - 1] == '\t';
    if (line[at] == '#' || line[at] == ';') {
      if (comments == Comments::anywhere ? line[at] == '#' : begins_word) return line.substr(0, at);
    } else if (const size_t close = line.find(line[at], at + 1); close != std::string_view::npos) {
      at = close;
    }
  }
  return line;
}

}  // namespace

std::vector<Line> lines_of(std::string_view contents, Comments comments) {
  const std::string all = as_utf8(std::string(contents));
  std::vector<Line> lines;
  std::string_view rest = all;
  for (int number = 1; !rest.empty(); ++number) {
    const std::string_view whole = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(whole.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : !rest.empty());
    if (const std::string_view line = trim(without_comment(trim(whole), comments)); !line.empty())
      lines.push_back({number, std::string(line)});
  }
  return lines;
}

}  // namespace tutti::core
