/* Runs a bundle with the small runtime-only library:
 *
 *     samebits compile causal.json -o bundle && run_bundle bundle
 *
 * The tensors are in host memory, so it asks for eager. On a GPU, ask for "gpu", and take the tensors and the
 * scratch blocks from hipMalloc. */

#include <samebits/samebits.h>

#include <stdio.h>
#include <stdlib.h>

enum { Length = 8, HeadSize = 16 };

static void check(samebits_status status) {
  if (status != SAMEBITS_OK) {
    fprintf(stderr, "%s\n", samebits_last_error());
    exit(status);
  }
}

static DLTensor tensorOf(float* data) {
  static int64_t shape[] = {1, 1, Length, HeadSize};
  return (DLTensor){
      .data = data, .device = {kDLCPU, 0}, .ndim = 4, .dtype = {kDLFloat, 32, 1}, .shape = shape};
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: run_bundle FOLDER\n", stderr);
    return 2;
  }
  samebits_options options = SAMEBITS_OPTIONS_INIT;
  options.backend = "eager";
  samebits_program* program = NULL;
  check(samebits_program_load(argv[1], &options, &program));

  /* With equal scores, row i is the mean of the values 0 to i. */
  static float zeros[Length][HeadSize], values[Length][HeadSize], out[Length][HeadSize];
  for (int i = 0; i < Length; ++i)
    values[i][0] = (float)i;
  const DLTensor q = tensorOf(*zeros), v = tensorOf(*values), o = tensorOf(*out);
  const samebits_binding bindings[] = {{"q", &q}, {"k", &q}, {"v", &v}, {"o", &o}};

  samebits_scratch scratch = {0};
  check(samebits_scratch_sizes(program, SAMEBITS_FORWARD, bindings, 4, &scratch));
  scratch.workspace = aligned_alloc(SAMEBITS_SCRATCH_ALIGNMENT, scratch.workspace_bytes);
  check(samebits_launch(program, SAMEBITS_FORWARD, bindings, 4, &scratch, NULL));

  printf("%s: the last row starts with %.3f\n", samebits_program_backend(program), out[Length - 1][0]);
  free(scratch.workspace);
  samebits_program_free(program);
  return 0;
}
