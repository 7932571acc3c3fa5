#pragma once

#include "kernels/cuda/walk.cuh"

namespace tape::detail::cuda {

// The extents of an NHWC tensor.
struct Pixels {
  struct Place {
    std::int64_t image, y, x, channel;
  };

  explicit Pixels(const Shape& shape) : height(shape[1]), width(shape[2]), channels(shape[3]) {}

  __device__ Place place_of_pixel(std::int64_t pixel, std::int64_t channel) const {
    const std::int64_t x = width.split(pixel);
    const std::int64_t y = height.split(pixel);
    return {pixel, y, x, channel};
  }
  __device__ Place place_of(std::int64_t element) const {
    const std::int64_t channel = channels.split(element);
    return place_of_pixel(element, channel);
  }
  __device__ std::int64_t pixel_at(std::int64_t image, std::int64_t y, std::int64_t x) const {
    return (image * height.value() + y) * width.value() + x;
  }
  __device__ std::int64_t element_at(const Place& place) const {
    return pixel_at(place.image, place.y, place.x) * channels.value() + place.channel;
  }

  Divisor height, width, channels;
};

}  // namespace tape::detail::cuda
