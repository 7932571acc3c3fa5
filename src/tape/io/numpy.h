// NumPy's formats: .npy is a header and elements, and .npz is a zip archive of .npy files.
#pragma once

#include "tape/io/elements.h"
#include "tape/io/output_file.h"

namespace tape::detail::io {

// Parses the Python literal that describes an array.
StoredArray parse_npy_header(std::string_view text);

Tensor read_npy(ByteStream& stream);
void write_npy(OutputFile& file, const Tensor& tensor);

NamedTensors read_npz(const InputFile& file);
void write_npz(OutputFile& file, const NamedTensors& tensors);

}  // namespace tape::detail::io
