// Builds causal attention in code, and runs it forward and backward. The tensors are in host memory, so the
// kernels run in the emulator. On a GPU, ask for "gpu", and take the memory from hipMalloc.

#include <samebits/samebits.hpp>

#include <cstdio>
#include <map>

namespace {

constexpr int64_t length = 8;
constexpr int64_t headSize = 16;

struct alignas(SAMEBITS_SCRATCH_ALIGNMENT) Block {
  char bytes[SAMEBITS_SCRATCH_ALIGNMENT];
};

void* allocate(std::vector<Block>& storage, size_t bytes) {
  storage.resize(bytes / sizeof(Block) + 1);
  return storage.data();
}

samebits::Program compileCausalAttention() {
  samebits::Builder builder;
  for (const char* name : {"q", "k", "v"})
    builder.input(name, "f32", "B, 1, S, 16", /*grad=*/true);
  samebits::Attention attention;
  attention.query = "q";
  attention.key = "k";
  attention.value = "v";
  attention.out = "o";
  attention.mask_mod = "q_idx >= kv_idx";

  samebits::Options options;
  options.backend = "emulator";
  options.backward = 1;
  return builder.attention(attention).output("o").finish().compile(options);
}

void trainStep() {
  const samebits::Program program = compileCausalAttention();

  int64_t shape[] = {1, 1, length, headSize};
  std::map<std::string, std::vector<float>> data;
  std::map<std::string, DLTensor> tensors;
  samebits::Bindings bindings;
  for (const char* name : {"q", "k", "v", "o", "grad_q", "grad_k", "grad_v", "grad_o"}) {
    data[name].resize(length * headSize);
    tensors[name] = {data[name].data(), {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape, nullptr, 0};
    bindings.push_back({name, &tensors[name]});
  }
  // With equal scores, the last row is the mean of all the values.
  const size_t lastRow = (length - 1) * headSize;
  data["v"][0] = 4;
  data["grad_o"][lastRow] = 1;

  std::vector<Block> workspace;
  std::vector<Block> saved;
  for (const samebits_direction direction : {SAMEBITS_FORWARD, SAMEBITS_BACKWARD}) {
    samebits_scratch scratch = program.scratchSizes(direction, bindings);
    scratch.workspace = allocate(workspace, scratch.workspace_bytes);
    scratch.saved = direction == SAMEBITS_FORWARD ? allocate(saved, scratch.saved_bytes) : saved.data();
    program.launch(direction, bindings, scratch);
  }
  std::printf("%s, %s: o %.3f, grad_v %.3f\n", program.backend().c_str(), program.target().c_str(),
              data["o"][lastRow], data["grad_v"][0]);
}

} // namespace

int main() {
  try {
    trainStep();
    return 0;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
  }
}
