#pragma once

#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <new>
#include <type_traits>
#include <utility>

namespace tape::detail {

// 64-byte aligned memory from the caching allocator. Throws OutOfMemory.
void* allocate_block(std::size_t bytes);
void free_block(void* block, std::size_t bytes) noexcept;

// A vector that holds N elements in place and takes more from the caching allocator, so that shapes and
// argument lists never reach malloc.
template <class T, std::size_t N>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() = default;
  explicit SmallVector(std::size_t count, const T& value = T()) { resize(count, value); }
  SmallVector(const T* first, const T* last) { append(first, last); }
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.end()); }
  SmallVector(const SmallVector& other) {
    if (!copy_bytes(other)) append(other.begin(), other.end());
  }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) *this = SmallVector(other);
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      destroy();
      data_ = local();
      capacity_ = N;
      take(other);
    }
    return *this;
  }
  ~SmallVector() { destroy(); }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](std::size_t i) { return data_[i]; }
  const T& operator[](std::size_t i) const { return data_[i]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void reserve(std::size_t count) {
    if (count > capacity_) grow(count);
  }
  void push_back(T value) {
    reserve(size() + 1);
    new (end()) T(std::move(value));
    ++size_;
  }
  void pop_back() { data_[--size_].~T(); }
  void clear() {
    while (size_ > 0) pop_back();
  }
  void append(const T* first, const T* last) {
    reserve(size() + static_cast<std::size_t>(last - first));
    for (; first != last; ++first, ++size_) new (end()) T(*first);
  }
  void resize(std::size_t count, const T& value = T()) {
    reserve(count);
    while (size_ > count) pop_back();
    for (; size_ < count; ++size_) new (end()) T(value);
  }
  void insert_at(std::size_t position, T value) {
    push_back(std::move(value));
    for (std::size_t i = size_ - 1; i > position; --i) std::swap(data_[i], data_[i - 1]);
  }
  void erase_at(std::size_t position) {
    for (std::size_t i = position + 1; i < size_; ++i) data_[i - 1] = std::move(data_[i]);
    pop_back();
  }

  bool operator==(const SmallVector& other) const {
    if (size_ != other.size_) return false;
    for (std::size_t i = 0; i < size_; ++i) {
      if (data_[i] != other.data_[i]) return false;
    }
    return true;
  }

 private:
  static constexpr std::size_t element_bytes = sizeof(T);  // NOLINT(bugprone-sizeof-expression)

  T* local() { return reinterpret_cast<T*>(local_); }
  bool spilled() const { return capacity_ > N; }

  // One fixed-size copy is faster than a loop over a few elements.
  bool copy_bytes(const SmallVector& other) {
    if (!std::is_trivially_copyable_v<T> || other.spilled()) return false;
    std::memcpy(local_, other.local_, sizeof local_);
    size_ = other.size_;
    return true;
  }
  void take(SmallVector& other) noexcept {
    if (other.spilled()) {
      data_ = std::exchange(other.data_, other.local());
      capacity_ = std::exchange(other.capacity_, N);
      size_ = std::exchange(other.size_, 0);
    } else if (!copy_bytes(other)) {
      for (; size_ < other.size_; ++size_) new (end()) T(std::move(other[size_]));
      other.clear();
    }
  }
  [[gnu::noinline]] void grow(std::size_t count) {
    const std::size_t capacity = count > 2 * capacity_ ? count : 2 * capacity_;
    T* data = static_cast<T*>(allocate_block(capacity * element_bytes));
    const std::size_t size = size_;
    for (std::size_t i = 0; i < size; ++i) new (data + i) T(std::move(data_[i]));
    destroy();
    data_ = data;
    size_ = size;
    capacity_ = capacity;
  }
  void destroy() noexcept {
    if constexpr (std::is_trivially_destructible_v<T>) {
      size_ = 0;
    } else {
      clear();
    }
    if (spilled()) free_block(static_cast<void*>(data_), capacity_ * element_bytes);
  }

  T* data_ = local();
  std::size_t size_ = 0;
  std::size_t capacity_ = N;
  alignas(T) unsigned char local_[N * element_bytes]{};
};

}  // namespace tape::detail
