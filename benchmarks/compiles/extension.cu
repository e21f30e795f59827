// A PyTorch extension: SiLU of one half of each row, times the other half.
#include <torch/extension.h>

#ifndef WARPS
#define WARPS 4
#endif
#ifndef WIDTH
#define WIDTH 2
#endif

template <typename scalar_t>
__global__ void __launch_bounds__(32 * WARPS) gate(const scalar_t* x, scalar_t* y, int rows, int columns) {
  const int half = columns / 2;
  x += (int64_t)blockIdx.x * columns;
  y += (int64_t)blockIdx.x * half;
  for (int first = threadIdx.x; first < half; first += 32 * WARPS * WIDTH) {
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      const int column = first + i * 32 * WARPS;
      if (column < half) {
        const float value = x[column];
        y[column] = static_cast<scalar_t>(value / (1.0f + expf(-value)) * static_cast<float>(x[half + column]));
      }
    }
  }
}

torch::Tensor forward(const torch::Tensor& x) {
  TORCH_CHECK(x.is_cuda() && x.is_contiguous() && x.dim() == 2, "x must be a contiguous matrix on the GPU");
  const int rows = x.size(0), columns = x.size(1);
  torch::Tensor y = torch::empty({rows, columns / 2}, x.options());
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "gate", [&] {
    gate<scalar_t><<<rows, 32 * WARPS>>>(x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), rows, columns);
  });
  return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("forward", &forward); }
