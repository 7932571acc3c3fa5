#include "tape/io/compression.h"

#include <zlib.h>

#include <algorithm>
#include <deque>

#include "tape/io/diagnostics.h"

namespace tape::detail::io {
namespace {

constexpr std::size_t inflate_block_bytes = std::size_t{1} << 18;

// A copy goes on independently from the same point.
class Inflater {
 public:
  Inflater(const FileRange& compressed, Framing framing) : compressed_(compressed), framing_(framing) {
    if (inflateInit2(&stream_, framing == Framing::gzip ? 16 + MAX_WBITS : -MAX_WBITS) != Z_OK)
      throw std::bad_alloc();
  }
  Inflater(const Inflater& other)
      : compressed_(other.compressed_),
        framing_(other.framing_),
        input_(other.input_),
        consumed_(other.consumed_),
        ended_(other.ended_) {
    if (inflateCopy(&stream_, const_cast<z_stream*>(&other.stream_)) != Z_OK) throw std::bad_alloc();
  }
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  std::size_t produce(char* to, std::size_t bytes) {
    std::size_t done = 0;
    while (done < bytes && !ended_) done += step(to + done, std::min(bytes - done, inflate_block_bytes));
    return done;
  }

  // The next block of at most `bytes`, which must be there.
  std::string next_block(std::uint64_t bytes) {
    std::string block(std::min<std::uint64_t>(bytes, inflate_block_bytes), '\0');
    if (produce(block.data(), block.size()) != block.size()) refuse_cut_short();
    return block;
  }

 private:
  bool has_input() {
    if (consumed_ == input_.size()) {
      input_ = compressed_.read_up_to(std::min<std::uint64_t>(compressed_.left(), inflate_block_bytes));
      consumed_ = 0;
    }
    return !input_.empty();
  }

  std::size_t step(char* to, std::size_t bytes) {
    stream_.avail_in = has_input() ? static_cast<uInt>(input_.size() - consumed_) : 0;
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data() + consumed_);
    stream_.avail_out = static_cast<uInt>(bytes);
    stream_.next_out = reinterpret_cast<Bytef*>(to);
    const int status = inflate(&stream_, Z_NO_FLUSH);
    consumed_ = input_.size() - stream_.avail_in;
    const std::size_t produced = bytes - stream_.avail_out;
    if (status == Z_BUF_ERROR) refuse_cut_short();
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status == Z_STREAM_END) {
      // As for gunzip, a file may be several gzip streams in a row, and padding may follow the last.
      ended_ = framing_ != Framing::gzip || !has_input() || input_[consumed_] != '\x1f';
      if (!ended_) inflateReset(&stream_);
    } else if (status != Z_OK) {
      refuse("its compressed data is damaged ({})", stream_.msg != nullptr ? stream_.msg : "no cause given");
    }
    return produced;
  }

  FileRange compressed_;
  Framing framing_;
  std::string input_;
  std::size_t consumed_ = 0;
  bool ended_ = false;
  z_stream stream_{};
};

class InflatedStream final : public ByteStream {
 public:
  InflatedStream(const FileRange& compressed, Framing framing)
      : inflater_(compressed, framing), compressed_bytes_(compressed.left()) {}

  std::size_t read_some(void* to, std::size_t bytes) override {
    char* const first = static_cast<char*>(to);
    std::size_t done = 0;
    while (done < bytes && !ahead_.empty()) {
      const std::size_t count = ahead_.front().copy(first + done, bytes - done, taken_);
      done += count;
      taken_ += count;
      ahead_bytes_ -= count;
      if (taken_ == ahead_.front().size()) {
        ahead_.pop_front();
        taken_ = 0;
      }
    }
    return done + inflater_.produce(first + done, bytes - done);
  }

  // Only inflating shows what is there. The result is kept while it is in proportion to the file. The rest
  // is inflated twice, which is quick for such repetitive data, so a small bad file never takes much memory.
  void require(std::uint64_t bytes) override {
    constexpr std::uint64_t best_deflate_ratio = 1032;
    if (bytes / best_deflate_ratio > compressed_bytes_)
      refuse("it is cut short: {} bytes cannot come from {} compressed ones", bytes, compressed_bytes_);
    const std::uint64_t kept = std::min(bytes, inflate_block_bytes + 8 * compressed_bytes_);
    while (ahead_bytes_ < kept)
      ahead_bytes_ += ahead_.emplace_back(inflater_.next_block(kept - ahead_bytes_)).size();
    if (ahead_bytes_ >= bytes) return;
    Inflater rehearsal = inflater_;
    for (std::uint64_t seen = ahead_bytes_; seen < bytes;) seen += rehearsal.next_block(bytes - seen).size();
  }

 private:
  Inflater inflater_;
  std::uint64_t compressed_bytes_;
  std::deque<std::string> ahead_;
  std::size_t taken_ = 0;  // of the first block ahead
  std::uint64_t ahead_bytes_ = 0;
};

}  // namespace

std::unique_ptr<ByteStream> inflated(const FileRange& compressed, Framing framing) {
  return std::make_unique<InflatedStream>(compressed, framing);
}

std::uint32_t extend_crc(std::uint32_t crc, std::string_view bytes) {
  if (bytes.empty()) return crc;  // zlib takes a null pointer as a request to start again
  return static_cast<std::uint32_t>(crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace tape::detail::io
