#include "arrow/type.h"

#include <string_view>

#include "core/structure.h"

namespace folded::arrow {
namespace {

using std::string_view;

bool starts_with(string_view text, string_view start) {
  return text.substr(0, start.size()) == start;
}

// Metadata is a count, then each key and value after its size.
string_view extension_name(const char* metadata) {
  const auto number = [&] {
    int32_t value;
    std::memcpy(&value, std::exchange(metadata, metadata + sizeof value), sizeof value);
    return value;
  };
  const auto text = [&] {
    const int32_t size = number();
    return string_view(std::exchange(metadata, metadata + size), size);
  };
  for (int32_t pairs = metadata ? number() : 0; pairs > 0; --pairs) {
    const string_view key = text(), value = text();
    if (key == "ARROW:extension:name") return value;
  }
  return {};
}

constexpr string_view kNumberFormats = "bcCsSiIlLefg";
constexpr DType kNumberTypes[] = {dtype_of<Bool>(),     dtype_of<int8_t>(),   dtype_of<uint8_t>(),
                                  dtype_of<int16_t>(),  dtype_of<uint16_t>(), dtype_of<int32_t>(),
                                  dtype_of<uint32_t>(), dtype_of<int64_t>(),  dtype_of<uint64_t>(),
                                  dtype_of<Float16>(),  dtype_of<float>(),    dtype_of<double>()};

}  // namespace

Type::Type(const Schema& schema, int depth) : name(schema.name ? schema.name : "") {
  // An extension may mean anything by its storage, but Array2D and its like mean nested lists.
  const string_view extension = extension_name(schema.metadata), format = schema.format;
  const bool plain =
      extension.empty() || starts_with(extension, "datasets.features.features.Array");
  if (!plain || schema.dictionary || format.empty() || depth > 2 * kMaxDims) return;

  if (const size_t at = kNumberFormats.find(format[0]); at != string_view::npos) {
    form = Form::Number;
    dtype = kNumberTypes[at];
  } else if (string_view("uUzZvwt").find(format[0]) != string_view::npos) {
    form = Form::Text;
  } else if (format == "+s") {
    form = Form::Struct;
  } else if (format == "+l" || format == "+L") {
    form = Form::List;
    offset_bits = format == "+l" ? 32 : 64;
  } else if (starts_with(format, "+w:")) {
    form = Form::List;
    width = std::stoll(schema.format + 3);
  }
  for (Index i = 0; i < schema.n_children; ++i)
    children.emplace_back(*schema.children[i], depth + 1);
}

int Type::find(const std::string& key) const {
  int at = int(children.size()) - 1;
  while (at >= 0 && children[at].name != key) --at;
  return at;
}

}  // namespace folded::arrow
