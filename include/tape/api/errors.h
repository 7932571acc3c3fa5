#pragma once

#include <stdexcept>

namespace tape {

/// The base of everything that tape throws. A call that throws changes nothing.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};
/// A wrong shape, dtype, axis or option, or a size past a limit.
struct InvalidArgument : Error {
  using Error::Error;
};
/// An index that is negative or too large.
struct IndexError : Error {
  using Error::Error;
};
/// An unconnected source, a tape that is used up, or a wrong derivative rule.
struct GradientError : Error {
  using Error::Error;
};
/// NaN or infinity made from finite inputs, under CheckNumerics; or values that a factorisation or L-BFGS
/// cannot work with.
struct NumericsError : Error {
  using Error::Error;
};
/// A device that is absent or failed, or tensors on different devices.
struct DeviceError : Error {
  using Error::Error;
};
struct OutOfMemory : Error {
  using Error::Error;
};
/// A file that is missing, damaged or of another format.
struct FileError : Error {
  using Error::Error;
};

}  // namespace tape
