// The C functions behind emulator.py. Each returns a JSON text that lasts until the thread's next call.
#include "bench/emulated/assemble.h"
#include "codegen/audit/audit.h"
#include "emulator/timing.h"

#include <nlohmann/json.hpp>

namespace {

using nlohmann::json;
using namespace samebits::emulator;

template <typename Body> const char* answer(const Body& body) {
  thread_local std::string text;
  json reply;
  try {
    reply["result"] = body();
  } catch (const std::exception& error) {
    reply["error"] = error.what();
  }
  text = reply.dump(-1, ' ', false, json::error_handler_t::replace);
  return text.c_str();
}

/// A launch on the caller's own arrays.
struct Request {
  explicit Request(const char* text) : fields(json::parse(text)), arguments(fields["arguments"]) {
    for (const json& buffer : fields["buffers"])
      memory.map(buffer["name"], std::bit_cast<const void*>(buffer["address"].get<uintptr_t>()),
                 buffer["bytes"]);
    launch = {fields["kernel"], fields["grid"], fields["block"], fields["lds"],
              std::as_bytes(std::span(arguments))};
  }

  json fields;
  std::vector<uint8_t> arguments;
  Memory memory;
  Launch launch;
};

} // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* samebitsAssemble(const char* body, size_t size, const char* target) {
  return answer([&] {
    const std::string image = assemble(json::parse(target).get<std::string>(), {body, size});
    return std::vector<uint8_t>(image.begin(), image.end());
  });
}

const char* samebitsDescribe(const char* image, size_t size, const char*) {
  return answer([&] {
    const CodeObject code = CodeObject::load({image, size});
    json kernels = json::array();
    for (const KernelInfo& kernel : code.kernels()) {
      json slots = json::array();
      for (const KernelArgument& argument : kernel.arguments)
        if (!argument.hidden())
          slots.push_back({argument.offset, argument.bytes});
      kernels.push_back({{"name", kernel.name}, {"slots", slots}, {"spills", kernel.vectorSpills}});
    }
    return kernels;
  });
}

const char* samebitsAudit(const char* image, size_t size, const char*) {
  return answer([&] {
    json findings = json::array();
    for (const samebits::Finding& finding : samebits::auditCodeObject({image, size}))
      findings.push_back({nameOf(finding.kind), describe(finding)});
    return findings;
  });
}

const char* samebitsRun(const char* image, size_t size, const char* text) {
  return answer([&] {
    Request request(text);
    std::vector<std::string> faults;
    const Options options{.scheduleSeed = request.fields["seed"],
                          .longestTurn = request.fields["longest_turn"],
                          .checks = request.fields["checks"],
                          .mfmaRounding = request.fields["cdna3_rounding"] ? MfmaRounding::Cdna3
                                                                           : MfmaRounding::FusedChain,
                          .threads = request.fields["threads"],
                          .onFault = [&](const std::string& fault) { faults.push_back(fault); }};
    const Statistics statistics =
        run(CodeObject::load({image, size}), request.launch, request.memory, options);
    return json{{"faults", faults}, {"mfma_flop", statistics.mfmaFlop}};
  });
}
const char* samebitsModel(const char* image, size_t size, const char* text) {
  return answer([&] {
    Request request(text);
    const TimingOptions options{.samples = request.fields["samples"], .clockHz = request.fields["clock_hz"]};
    const Timing timing =
        modelTiming(CodeObject::load({image, size}), request.launch, request.memory, options);
    json shares;
    for (size_t activity = 0; activity < activityCount; ++activity)
      shares[nameOf(static_cast<Activity>(activity))] = timing.shares[activity];
    return json{{"seconds", timing.seconds()}, {"clock_hz", timing.clockHz}, {"shares", shares}};
  });
}
}
#pragma GCC visibility pop
