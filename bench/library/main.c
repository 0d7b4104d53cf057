/* The host time of a cache hit and of a launch, through the C API. The GPU is the tests' stand-in, told to
 * return at once, so the figures are samebits' own: a real driver adds its time for each kernel. */

#include "samebits/samebits.h"
#include "tests/runtime/stand_in_hip.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { Samples = 21, Launches = 10000 };

static const char* const graphText =
    "{\"version\": 1, \"inputs\": {"
    "\"q\": {\"dtype\": \"bf16\", \"shape\": [\"B\", 8, \"S\", 128], \"grad\": true},"
    "\"k\": {\"dtype\": \"bf16\", \"shape\": [\"B\", 8, \"S\", 128], \"grad\": true},"
    "\"v\": {\"dtype\": \"bf16\", \"shape\": [\"B\", 8, \"S\", 128], \"grad\": true}},"
    "\"nodes\": [{\"op\": \"attention\", \"query\": \"q\", \"key\": \"k\", \"value\": \"v\", \"out\": \"o\","
    "\"mask_mod\": \"q_idx >= kv_idx\"}], \"outputs\": [\"o\"]}";

static void check(samebits_status status) {
  if (status != SAMEBITS_OK) {
    fprintf(stderr, "%s\n", samebits_last_error());
    exit(status);
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static double median(double* samples) {
  qsort(samples, Samples, sizeof *samples, ascending);
  return samples[Samples / 2];
}

static samebits_program* compileFromText(void) {
  samebits_options options = SAMEBITS_OPTIONS_INIT;
  options.backend = "gpu";
  options.backward = 1;
  samebits_graph* graph = NULL;
  samebits_program* program = NULL;
  check(samebits_graph_parse(graphText, NULL, &graph));
  check(samebits_compile(graph, &options, &program));
  samebits_graph_free(graph);
  return program;
}

static double timeLaunch(const samebits_program* program, samebits_direction direction) {
  /* Nothing is read or written, so the tensors need only lie apart. */
  static const char* const names[] = {"q", "k", "v", "o", "grad_q", "grad_k", "grad_v", "grad_o"};
  static _Alignas(SAMEBITS_SCRATCH_ALIGNMENT) char base[1];
  const uint64_t apart = (uint64_t)1 << 32;
  int64_t shape[] = {2, 8, 4096, 128};
  DLTensor tensors[8];
  samebits_binding bindings[8];
  const size_t count = direction == SAMEBITS_FORWARD ? 4 : 8;
  for (size_t i = 0; i < count; ++i) {
    tensors[i] = (DLTensor){base, {kDLROCM, 0}, 4, {kDLBfloat, 16, 1}, shape, NULL, (i + 2) * apart};
    bindings[i] = (samebits_binding){names[i], &tensors[i]};
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): no object lies there.
  samebits_scratch scratch = {base, 0, (void*)((uintptr_t)base + apart), 0};
  check(samebits_scratch_sizes(program, direction, bindings, count, &scratch));
  double samples[Samples];
  for (int sample = 0; sample < Samples; ++sample) {
    const double start = now();
    for (int i = 0; i < Launches; ++i)
      check(samebits_launch(program, direction, bindings, count, &scratch, NULL));
    samples[sample] = (now() - start) / Launches;
  }
  return median(samples);
}

int main(void) {
  standInSkipWork(1);
  samebits_program* program = compileFromText();
  double samples[Samples];
  for (int sample = 0; sample < Samples; ++sample) {
    samebits_program_free(program);
    const double start = now();
    program = compileFromText();
    samples[sample] = now() - start;
  }
  printf("cache hit, from text to a loaded program: %.2f ms\n", 1e3 * median(samples));
  printf("forward launch: %.2f us\n", 1e6 * timeLaunch(program, SAMEBITS_FORWARD));
  printf("backward launch: %.2f us\n", 1e6 * timeLaunch(program, SAMEBITS_BACKWARD));
  samebits_program_free(program);
  return 0;
}
