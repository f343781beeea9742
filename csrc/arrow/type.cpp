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
constexpr string_view kTickFormats = "Dsmun";
constexpr Index kTicks[] = {kDay, kSecond, 1'000'000, 1000, 1};

}  // namespace

Type::Type(const Schema& schema, int depth) : name(schema.name ? schema.name : "") {
  // An extension may mean anything by its storage, but Array2D and its like mean nested lists.
  const string_view extension = extension_name(schema.metadata), format = schema.format;
  const bool plain =
      extension.empty() || starts_with(extension, "datasets.features.features.Array");
  if (!plain || format.empty() || depth > 2 * kMaxDims) return;

  if (const size_t at = kNumberFormats.find(format[0]); at != string_view::npos) {
    form = Form::Number;
    dtype = kNumberTypes[at];
    if (schema.dictionary) {
      children.emplace_back(*schema.dictionary, depth + 1);
      form = children[0].form == Form::String ? Form::Dictionary : Form::Other;
    }
  } else if (format == "u" || format == "U" || format == "vu") {
    form = Form::String;
    offset_bits = format == "u" ? 32 : format == "U" ? 64 : 0;
  } else if (format.size() >= 3 && format[0] == 't' && string_view("sdD").find(format[1]) < 3 &&
             kTickFormats.find(format[2]) != string_view::npos) {
    // A timestamp, a date or a duration, then the tick. A timestamp's zone follows a colon.
    form = Form::Time;
    dtype = format[2] == 'D' ? dtype_of<int32_t>() : dtype_of<int64_t>();
    nanoseconds_per_tick = kTicks[kTickFormats.find(format[2])];
    time_kind = format[1] == 'D'    ? TimeKind::Duration
                : format.size() > 4 ? TimeKind::Zoned
                                    : TimeKind::Local;
  } else if (string_view("zZvwt").find(format[0]) != string_view::npos) {
    form = Form::Bytes;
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

// A view is a size, then up to 12 bytes or else a prefix, a buffer and a place in it. The last
// buffer of the array holds the sizes of those that views point into.
bool Type::view_at(const Data& views, Index at, string_view& text) {
  const char* view = static_cast<const char*>(views.buffers[1]) + 16 * (views.offset + at);
  const Index size = element<int32_t>(view, 0), buffer = element<int32_t>(view, 2),
              start = element<int32_t>(view, 3);
  if (size < 0) return false;
  if (size <= 12) {
    text = {view + 4, size_t(size)};
    return true;
  }
  if (buffer < 0 || buffer >= views.n_buffers - 3 || start < 0 ||
      start + size > element<int64_t>(views.buffers[views.n_buffers - 1], buffer)) {
    return false;
  }
  text = {static_cast<const char*>(views.buffers[2 + buffer]) + start, size_t(size)};
  return true;
}

int Type::find(const std::string& key) const {
  int at = int(children.size()) - 1;
  while (at >= 0 && children[at].name != key) --at;
  return at;
}

}  // namespace folded::arrow
