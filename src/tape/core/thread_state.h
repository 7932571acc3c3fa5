#pragma once

#include <cstdint>

#include "tape/api/runtime.h"

namespace tape::detail {

class Interceptor;
class LastingEffects;
class Mapper;
class OpRunner;
class Tracer;
class Tracker;

// The public call that an op, an error or a tape entry is put down to.
struct CallSite {
  const char* op = nullptr;
  Location where;
};

// Everything that an op needs to know about its thread. It has no constructor or destructor to run, so
// reaching it costs no guard, and it stays usable while globals are destroyed.
struct ThreadState {
  Tracker* trackers = nullptr;         // the live tapes and accumulators, oldest first
  const CallSite* call = nullptr;      // the outermost public call in progress
  Interceptor* interceptor = nullptr;  // the first of a chain
  OpRunner* runner = nullptr;          // a trace or a profile
  Tracer* tracer = nullptr;
  Mapper* mapper = nullptr;                   // the innermost vmap
  LastingEffects* lasting_effects = nullptr;  // of the innermost compiled call
  std::uint64_t next_identity = 0;
  Device device = Device::cpu();
  int numerics_checks = 0;  // live CheckNumerics guards
  int strict_checks = 0;    // those of them that are strict
  int unrecorded = 0;       // live NoRecording guards
  bool in_rule = false;     // `call` is being differentiated, not run
  Precision precision = Precision::full;
};

inline constinit thread_local ThreadState this_thread;

inline bool checks_strictly() { return this_thread.numerics_checks > 0 && this_thread.strict_checks > 0; }

inline constexpr std::uint64_t identities_per_batch = std::uint64_t{1} << 16;
std::uint64_t reserve_identities();

// A number above 0 that no other tensor or variable ever has.
inline std::uint64_t new_identity() {
  std::uint64_t& next = this_thread.next_identity;
  if (next % identities_per_batch == 0) next = reserve_identities();
  return next++;
}

// One above all that any thread has made so far, and below all that this thread makes from now on.
inline std::uint64_t highest_identity() {
  this_thread.next_identity = 0;
  return new_identity();
}

// Gives a variable a value for the length of a scope.
template <class T>
class ScopedValue : Pinned {
 public:
  ScopedValue(T& variable, std::type_identity_t<T> value) : variable_(variable), previous_(variable) {
    variable = value;
  }
  ~ScopedValue() { variable_ = previous_; }

 private:
  T& variable_;
  T previous_;
};

}  // namespace tape::detail
