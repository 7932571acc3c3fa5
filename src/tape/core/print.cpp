#include <algorithm>
#include <cmath>
#include <ostream>

#include "tape/core/backend.h"
#include "tape/core/fail.h"
#include "tape/core/tensor_impl.h"

namespace tape {
namespace detail {
namespace {

constexpr std::int64_t most_printed = 1000;
constexpr std::int64_t edge_items = 3;
constexpr std::size_t longest_text = 20000;  // eliding each axis is not enough at a high rank
constexpr std::size_t line_width = 80;

// A stream that nobody has set shows the digits that suit the dtype.
std::string real_text(double value, DType dtype, const std::ios_base& style) {
  constexpr std::streamsize unset_precision = 6;
  const std::streamsize digits = style.precision() < 0 ? unset_precision : style.precision();
  const auto notation = style.flags() & std::ios_base::floatfield;
  if (notation == std::ios_base::fixed) return fmt::format("{:.{}f}", value, digits);
  if (notation == std::ios_base::scientific) return fmt::format("{:.{}e}", value, digits);
  const int usual = is_half(dtype) ? 4 : dtype == DType::float32 ? 7 : 9;
  return fmt::format("{:.{}g}", value,
                     digits == unset_precision ? usual : std::max<std::streamsize>(digits, 1));
}

std::string element_text(const View& element, const std::ios_base& style) {
  const auto read = [&]<class T>(T value) {
    backend_for(element.device).download(element, dtype_of<T>(), &value);
    return value;
  };
  if (element.dtype == DType::boolean) return read(false) ? "true" : "false";
  if (!is_float(element.dtype)) return fmt::format("{}", read(std::int64_t{}));
  const double value = read(0.0);
  return std::isnan(value) ? "nan" : real_text(value, element.dtype, style);
}

// Two passes over the elements that are shown: the first finds the column width.
class TensorPrinter {
 public:
  TensorPrinter(const View& view, const std::ios_base& style)
      : style_(style), elide_(view.size > most_printed) {
    for (int pass = 0; pass < 2; ++pass) {
      text_.clear();
      line_start_ = 0;
      print(view, 0);
    }
  }
  const std::string& text() const { return text_; }

 private:
  void print(const View& view, std::size_t depth) {
    if (view.rank() == 0) {
      const std::string element = element_text(view, style_);
      width_ = std::max(width_, element.size());
      text_ += fmt::format("{:>{}}", element, width_);
      return;
    }
    const std::int64_t extent = view.shape[0];
    text_ += '[';
    for (std::int64_t i = 0; i < extent; ++i) {
      if (i > 0) separate(view.rank(), depth + 1);
      if (elide_ && text_.size() > longest_text) {
        text_ += "...";
        break;
      }
      if (elide_ && i == edge_items && extent > 2 * edge_items) {
        text_ += "...";
        i = extent - edge_items - 1;
      } else {
        print(view.sliced(0, i, 1).without_axis(0), depth + 1);
      }
    }
    text_ += ']';
  }

  void separate(int rank, std::size_t indent) {
    text_ += ',';
    if (rank == 1 && text_.size() - line_start_ + width_ + 2 <= line_width) {
      text_ += ' ';
      return;
    }
    text_.append(std::max(rank - 1, 1), '\n');
    line_start_ = text_.size();
    text_.append(indent, ' ');
  }

  const std::ios_base& style_;
  bool elide_;
  std::size_t width_ = 0;
  std::size_t line_start_ = 0;
  std::string text_;
};

}  // namespace
}  // namespace detail

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (detail::impl_of(tensor).traced)
    return out << (detail::impl_of(tensor).mapped ? "<mapped " : "<traced ") << tensor.dtype() << ' '
               << tensor.shape() << '>';
  if (tensor.size() == 0) return tensor.rank() == 1 ? out << "[]" : out << "[] of shape " << tensor.shape();
  return out << detail::TensorPrinter(detail::impl_of(tensor), out).text();
}

}  // namespace tape
