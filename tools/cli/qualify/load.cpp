#include "tools/cli/qualify/load.h"

#include <thread>

namespace samebits::cli {

Load::Load(const EngineOptions& options, const QualifyCase& work)
    : gpu(options.backend.gpu),
      executable(work.graph(), Engine(options).compile(work.graph(), false).compiled, gpu) {
  const TensorMap inputs = work.inputs();
  runs.emplace_back(executable, inputs, false);
  runs.emplace_back(executable, inputs, false);
  running = std::async(std::launch::async, [this] { return run(); });
}

int64_t Load::run() const {
  const std::array streams{gpu->createStream(), gpu->createStream()};
  int64_t launches = 0;
  // One stream has work while the other is given more.
  for (; !stopping; ++launches) {
    void* stream = streams[launches % 2].get();
    gpu->wait(stream);
    runs[launches % 2].launch(Direction::Forward, stream);
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  for (const auto& stream : streams)
    gpu->wait(stream.get());
  return launches;
}

int64_t Load::stop() {
  stopping = true;
  return running.get();
}

} // namespace samebits::cli
