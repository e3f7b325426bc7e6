// ExecuTorch's own Module behind a C interface, with Python standing in for the NPU.
#include <executorch/extension/module/module.h>
#include <executorch/runtime/backend/interface.h>

#include <cstring>
#include <deque>
#include <vector>

using namespace executorch::runtime;
using executorch::aten::Tensor;
using executorch::aten::TensorImpl;
using executorch::extension::Module;
using Npu = void (*)(const void* blob, size_t size, void** tensors);

namespace {

struct StandIn final : BackendInterface {
  Npu npu = nullptr;
  bool is_available() const override { return true; }
  Result<DelegateHandle*> init(BackendInitContext&, FreeableBuffer* blob, ArrayRef<CompileSpec>)
      const override {
    return blob;
  }
  Error execute(BackendExecutionContext&, DelegateHandle* handle, Span<EValue*> arguments)
      const override {
    std::vector<void*> tensors;
    for (EValue* argument : arguments) tensors.push_back(argument->toTensor().mutable_data_ptr());
    auto* blob = static_cast<FreeableBuffer*>(handle);
    npu(blob->data(), blob->size(), tensors.data());
    return Error::Ok;
  }
};

// With `ram`, the arenas are the firmware's own, and hold that byte. Otherwise Module makes them.
struct Device {
  Module module;
  int ram;
  std::vector<uint8_t> shared;
  std::deque<std::vector<uint8_t>> arenas;
  std::deque<std::vector<Span<uint8_t>>> spans;
  std::deque<HierarchicalAllocator> allocators;
  Device(const char* path, int ram)
      : module(path, Module::LoadMode::File, nullptr, nullptr, nullptr, ram < 0), ram(ram) {}
};

}  // namespace

extern "C" {

void set_npu(Npu npu) {
  static StandIn backend;
  if (!backend.npu) (void)register_backend({"EthosUBackend", &backend});
  backend.npu = npu;
}

Device* open_device(const char* path, int ram) { return new Device(path, ram); }

int load(Device* device, const char* name) {
  if (device->ram < 0) return static_cast<int>(device->module.load_method(name));
  auto meta = device->module.method_meta(name);
  auto& spans = device->spans.emplace_back();
  for (size_t index = 0; index < meta->num_memory_planned_buffers(); ++index) {
    size_t size = meta->memory_planned_buffer_size(index).get();
    auto& arena = index == 1 ? device->shared : device->arenas.emplace_back();
    arena.resize(size, device->ram);
    spans.emplace_back(arena.data(), size);
  }
  auto& planned = device->allocators.emplace_back(Span<Span<uint8_t>>(spans.data(), spans.size()));
  return static_cast<int>(device->module.load_method(name, &planned));
}

// Gives the size of the last output, or a negative error.
long call(Device* device, const char* name, void** inputs, void* output) {
  auto meta = device->module.method_meta(name);
  std::deque<TensorImpl> tensors;
  std::vector<EValue> values;
  for (size_t index = 0; index < meta->num_inputs(); ++index) {
    auto info = meta->input_tensor_meta(index);
    values.emplace_back(Tensor(&tensors.emplace_back(
        info->scalar_type(), info->sizes().size(), const_cast<int32_t*>(info->sizes().data()),
        inputs[index], const_cast<uint8_t*>(info->dim_order().data()))));
  }
  auto results = device->module.execute(name, values);
  if (!results.ok()) return -static_cast<long>(results.error());
  Tensor last = results->back().toTensor();
  std::memcpy(output, last.const_data_ptr(), last.nbytes());
  return last.nbytes();
}
}
