#pragma once

#include <cstdint>
#include <vector>

namespace tape::detail {

constexpr std::uint64_t mix_hash(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 32);
}

// Finds the number of an item that lives in some other array. It is flat, because a trace asks several times
// for each op.
class IdTable {
 public:
  static constexpr std::uint32_t absent = ~std::uint32_t{0};

  template <class Matches>
  std::uint32_t find(std::uint64_t hash, const Matches& matches) const {
    const auto tag = static_cast<std::uint32_t>(hash);
    for (std::size_t at = tag & mask(); entries_[at].id != absent; at = (at + 1) & mask()) {
      if (entries_[at].tag == tag && matches(entries_[at].id)) return entries_[at].id;
    }
    return absent;
  }

  void add(std::uint64_t hash, std::uint32_t id) {
    if (2 * ++count_ > entries_.size()) {
      std::vector<Entry> old(4 * entries_.size());
      old.swap(entries_);
      for (const Entry entry : old) {
        if (entry.id != absent) put(entry);
      }
    }
    put({static_cast<std::uint32_t>(hash), id});
  }

  template <class Matches, class Make>
  std::uint32_t find_or_add(std::uint64_t hash, const Matches& matches, const Make& make) {
    std::uint32_t id = find(hash, matches);
    if (id == absent) add(hash, id = static_cast<std::uint32_t>(make()));
    return id;
  }

 private:
  struct Entry {
    std::uint32_t tag = 0, id = absent;
  };

  std::size_t mask() const { return entries_.size() - 1; }
  void put(Entry entry) {
    std::size_t at = entry.tag & mask();
    while (entries_[at].id != absent) at = (at + 1) & mask();
    entries_[at] = entry;
  }

  std::vector<Entry> entries_ = std::vector<Entry>(64);
  std::size_t count_ = 0;
};

}  // namespace tape::detail
