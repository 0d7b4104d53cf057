#include "driver/engine.h"
#include "runtime/made_up.h"
#include "tests/expect_error.h"
#include "tests/runtime/handmade.h"

#include <cmath>

namespace samebits {
namespace {

Executable load(const CompiledProgram& compiled) {
  return {doublingGraph(), std::make_shared<CompiledProgram>(compiled),
          std::make_shared<EmulatedDevice>("gfx942")};
}

TensorMap inputsOf(int64_t rows, int64_t columns, bool gradients = false) {
  return completeInputs(doublingGraph(), {},
                        {.sizes = {{"M", rows}, {"N", columns}}, .gradients = gradients});
}

TEST(Launch, RunsBothDirectionsInEachLayout) {
  const Executable executable = load(doublingProgram());
  const TensorMap inputs = inputsOf(3, 5, true);
  for (const Layout layout : {Layout::Contiguous, Layout::Transposed, Layout::Scattered}) {
    const TensorMap results = runOnDevice(executable, inputs, true, {.layout = layout});
    for (int i = 0; i < 15; ++i) {
      EXPECT_EQ(results.at("y").get(i), 2 * inputs.at("x").get(i));
      EXPECT_EQ(results.at("grad_x").get(i), 2 * inputs.at("grad_y").get(i));
    }
  }
}

TEST(Launch, AnAbsentGradientIsZero) {
  const Tensor gradient = runOnDevice(load(doublingProgram()), inputsOf(3, 5), true).at("grad_x");
  for (int i = 0; i < 15; ++i)
    EXPECT_EQ(gradient.get(i), 0);
}

TEST(Launch, SkipsAnEmptyGridAndRefusesWhatIsTooLarge) {
  const Executable executable = load(doublingProgram());
  EXPECT_EQ(runOnDevice(executable, inputsOf(0, 5), false).at("y").shape(), (std::vector<int64_t>{0, 5}));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "N is too large",
                        [&] { runOnDevice(executable, inputsOf(1, 100), false); }));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "1 x 65536 x 1",
                        [&] { runOnDevice(executable, inputsOf(65536, 1), false); }));
}

TEST(Launch, ChecksScratchAndOperands) {
  const Executable executable = load(doublingProgram());
  const Tensor x(DType::F32, {3, 5});
  const std::vector<const TensorView*> both{&x.view(), &x.view()};
  alignas(scratchAlignment) std::array<std::byte, 32> block{};
  const auto launch = [&](size_t tensors, size_t offset, size_t bytes) {
    executable.launch(Direction::Forward, {std::span(both).first(tensors)},
                      {std::span(block).subspan(offset, bytes)});
  };
  EXPECT_TRUE(
      failsWith(ErrorKind::BadInput, "has 11 bytes, and these tensors need 12", [&] { launch(2, 0, 11); }));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "aligned", [&] { launch(2, 4, 12); }));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "'y' is missing", [&] { launch(1, 0, 12); }));
}

TEST(Launch, PlanArithmetic) {
  using enum PlanValue::Op;
  const auto evaluate = [](PlanValue::Op op, int64_t a, int64_t b) {
    CompiledProgram compiled = doublingProgram();
    compiled.program.forward = {.values = {{Constant, a}, {Constant, b}, {op, 0, 1, 0}}, .workspaceBytes = 2};
    const Tensor x(DType::F32, {1, 1});
    return load(compiled).scratchSizes(Direction::Forward, {std::vector{&x.view()}}).workspaceBytes;
  };
  const std::vector<std::tuple<PlanValue::Op, int64_t, int64_t, int64_t>> cases{
      {Add, 7, 3, 10},  {Sub, 7, 3, 4},   {Mul, 7, 3, 21},   {Div, 7, 3, 2},
      {Div, 7, 0, 0},   {Div, 7, -1, -7}, {Rem, 7, 3, 1},    {Rem, 7, 0, 0},
      {Min, 7, 3, 3},   {Max, 7, 3, 7},   {And, 6, 3, 2},    {Or, 6, 3, 7},
      {Equal, 7, 7, 1}, {Less, 7, 7, 0},  {Select, 7, 3, 3}, {Select, 0, 3, 0}};
  for (const auto& [op, a, b, expected] : cases)
    EXPECT_EQ(evaluate(op, a, b), expected) << static_cast<int>(op);
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "overflow", [&] { evaluate(Mul, INT64_MAX, 2); }));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "overflow", [&] { evaluate(Div, INT64_MIN, -1); }));
}

TEST(Launch, RefusesAProgramWithIndicesOutOfRange) {
  const std::vector<void (*)(Program&)> damages{
      [](Program& program) { program.kernels[0].module = 1; },
      [](Program& program) { program.forward.tensors[0].tensor = 2; },
      [](Program& program) { program.forward.values[4].b = 2; },
      [](Program& program) { program.forward.values[10].a = 10; },
      [](Program& program) { program.backward.launches[0].arguments[0] = -1; },
      [](Program& program) { program.backward.savedBytes = 14; }};
  for (const auto damage : damages) {
    CompiledProgram compiled = doublingProgram();
    damage(compiled.program);
    EXPECT_TRUE(failsWith(ErrorKind::BadInput, "out of range", [&] { load(compiled); }));
  }
}

TEST(Launch, ResultsStartPoisoned) {
  CompiledProgram compiled = doublingProgram();
  compiled.objects[0] = compileKernel("gfx942", "if (row > 0) *y = 1;");
  EXPECT_TRUE(std::isnan(runOnDevice(load(compiled), inputsOf(2, 1), false).at("y").get(0)));
  compiled.objects[0] = compileKernel("gfx942", "*y += *x;");
  EXPECT_TRUE(failsWith(ErrorKind::CheckFailed, "twice",
                        [&] { runOnDevice(load(compiled), inputsOf(2, 1), false); }));
}

TEST(Audit, StopsAFloatAtomicUnlessDeterminismIsOff) {
  CompiledProgram compiled = doublingProgram();
  compiled.objects[0] = compileKernel("gfx942", "__builtin_amdgcn_global_atomic_fadd_f32(y, *x);");
  Engine engine({.backend = {.backend = Backend::Emulator, .target = "gfx942"}});
  const auto adopt = [&] {
    engine.adopt(doublingGraph(), false, std::make_shared<CompiledProgram>(compiled));
  };
  EXPECT_TRUE(failsWith(ErrorKind::CheckFailed, "global_atomic_add_f32", adopt));
  compiled.program.deterministic = false;
  EXPECT_NO_THROW(adopt());
}

TEST(Workarounds, ChangeTheCode) {
  const std::string body = R"(using Pair = float __attribute__((ext_vector_type(2)));
    *(Pair*)y = *(const Pair*)x * *(const Pair*)(x + 2);
    *(_Float16*)(y + 2) = (_Float16)(x[4] * x[5]);)";
  const auto holds = [&](const char* target, const char* opcode) {
    return emulator::CodeObject::load(compileKernel(target, body)).disassemble().find(opcode) !=
           std::string::npos;
  };
  EXPECT_TRUE(holds("gfx942", "v_pk_mul_f32"));
  EXPECT_FALSE(holds("gfx950", "v_pk_mul_f32"));
  EXPECT_FALSE(holds("gfx942", "v_fma_mix"));
}

} // namespace
} // namespace samebits
