// Tensors in files.
//
// A missing, damaged or foreign file gets a FileError with its name and the cause. Loaded tensors are on the
// default device. int8, int16 and uint16 widen to int32; uint32, and uint64 that fits, to int64; 8-bit floats
// to float32.
// A save replaces the file in one step, so a crash or a full disk leaves the old one whole.
#pragma once

#include <filesystem>

#include "tape/nn.h"
#include "tape/tape.h"

namespace tape {

/// The path ends in .safetensors or .npz, in any case, which chooses the format. Names must be UTF-8.
void save(const std::filesystem::path& path, const NamedTensors& tensors);
/// Reads safetensors, .npz, or the index.json of a model in shards, told by content.
NamedTensors load(const std::filesystem::path& path);

/// One tensor in NumPy's .npy format, which has no bfloat16.
void save_npy(const std::filesystem::path& path, const Tensor& tensor);
Tensor load_npy(const std::filesystem::path& path);

/// Reads the MNIST format, gzipped or not.
Tensor load_idx(const std::filesystem::path& path);

/// A safetensors file with the state() of both, and so with the generators of Dropout layers. `extras` is for
/// whatever else a run needs to resume, such as its epoch and an Rng::state().
void save_checkpoint(const std::filesystem::path& path, const nn::Layer& model,
                     const optim::Optimizer& optimizer);
void save_checkpoint(const std::filesystem::path& path, const nn::Layer& model,
                     const optim::Optimizer& optimizer, const NamedTensors& extras);
/// All or nothing. A file that does not fit gets a FileError that lists every missing, extra or misshapen
/// entry. The first form ignores stored extras, and the second replaces `extras` with them.
void load_checkpoint(const std::filesystem::path& path, nn::Layer& model, optim::Optimizer& optimizer);
void load_checkpoint(const std::filesystem::path& path, nn::Layer& model, optim::Optimizer& optimizer,
                     NamedTensors& extras);

}  // namespace tape
