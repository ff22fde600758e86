#include "core/config/text_file.h"

#include <iconv.h>

#include <fstream>

namespace tensorkeep {
namespace {

StatusOr<std::string> FromUtf16(std::string encoded) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  std::string text(2 * encoded.size(), '\0');
  char* from = encoded.data();
  char* to = text.data();
  size_t from_left = encoded.size();
  size_t to_left = text.size();
  iconv(converter, &from, &from_left, &to, &to_left);
  iconv_close(converter);
  if (from_left > 0) return Invalid("it is not valid UTF-16; save it as UTF-8");
  text.resize(text.size() - to_left);
  return text;
}

StatusOr<std::string> Read(const Path& path) {
  // Read as a stream, so that the path may be a pipe.
  std::ifstream file(path, std::ios::binary);
  std::string text(kMiB + 1, '\0');
  if (file) file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (file) return Invalid("it is larger than the limit of 1 MiB");
  if (!file.eof()) return Invalid("{}", std::generic_category().message(errno));
  text.resize(file.gcount());
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    return FromUtf16(std::move(text));
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

}  // namespace

StatusOr<std::string> ReadTextFile(const Path& path) {
  StatusOr<std::string> text = Read(path);
  return text.ok() ? std::move(text) : Annotate(text.status(), "cannot read " + path.string());
}

}  // namespace tensorkeep
