// Special functions of floats, element by element. docs/special.md has their poles and their accuracy.
#pragma once

#include "tape/tape.h"

namespace tape::special {

Tensor lgamma(Operand x);                            ///< log |gamma(x)|
Tensor digamma(Operand x);                           ///< the derivative of lgamma
Tensor polygamma(detail::Integer order, Operand x);  ///< a derivative of digamma, of order 0 to 1000
Tensor erfc(Operand x);                              ///< 1 - erf(x)
Tensor erfinv(Operand x);                            ///< the inverse of erf
Tensor log_ndtr(Operand x);                          ///< the log of the normal distribution function
Tensor xlogy(Operand x, Operand y);                  ///< x log y, and 0 where x is 0 unless y is NaN

}  // namespace tape::special
